/* Runs a linear on the thread pool. Its rows are cut into tiles and packed; then each task takes
 * one panel of weights through a block of tiles, while it prefetches the next panel. */
#include "backend/cpu/linear.h"

#include "backend/cpu/adapting.h"
#include "backend/cpu/compaction.h"

enum {
    /* Rows are taken in blocks of about this size, which stay in cache while the weights pass. */
    BLOCK_BYTES = 512 << 10,

    /* Each block reads all the weights again, which takes this many rows to pay for. */
    BLOCK_ROWS = 96,

    SLICE_UNIT = MAX_RUN_BLOCKS * BLOCK, /* inputs */
    SLICE_VALUES = 4096,                 /* fewer are not worth another core */
    TASKS_PER_THREAD = 4,                /* so that the last ones even out */
    FEW_TILES = 2,                       /* each of so many restores a lean panel for itself */

    FP8_HEADER_BYTES = PANEL * sizeof(float),
    MOST_TILE_ROWS = MAX_OF((int)MAX_TILE_ROWS, (int)INTEGER_TILE_ROWS),
};

struct linear {
    const struct cpu *cpu;
    const struct matrix *matrix;
    struct rows input;
    const struct rows *outputs;
    activation_kernel *activation;
    int tile_rows, tile_count, block_count;
    size_t panel_bytes, cell_bytes;
    struct product blank; /* what all its products share */
    float *tiles;
    size_t row_floats, block_floats; /* of a row in a tile: all, and BLOCK of its inputs */
    int slices;                      /* of the inputs, which are packed apart */
    int held_rows;    /* of the tiles' memory, for each thread; 0 if all threads share all tiles */
    bool passes_once; /* each tile, over a panel */
    bool adapted;
    struct adapting_needs needs;

    /* FP8 that serves several tiles is widened to bfloat16 once, a panel at a time. */
    bool widens;
};

/* What a thread remembers from task to task. */
struct linear_thread {
    _Alignas(LINE) int held_block; /* of the input */
    bool went_back;
    const char *last_start, *last_end; /* of its panel */
};

/* Rows are spread evenly, since a tile of few rows cannot keep the multipliers busy. */
static int first_row_of(const struct linear *linear, int tile)
{
    return (int)((int64_t)linear->input.count * tile / linear->tile_count);
}

static int first_tile_of(const struct linear *linear, int block)
{
    return (int)((int64_t)linear->tile_count * block / linear->block_count);
}

static float *tile_at(const struct linear *linear, int first_row)
{
    return linear->tiles + first_row * linear->row_floats;
}

/* Packs one slice of a tile, which starts at row `place` of the tiles' memory. */
static void pack_tile(const struct linear *linear, int tile, int place, int slice)
{
    const struct matrix *matrix = linear->matrix;
    const int units = DIVIDE_UP(matrix->inputs, SLICE_UNIT);
    const int first = units * slice / linear->slices * SLICE_UNIT;
    const int end = MIN_OF(units * (slice + 1) / linear->slices * SLICE_UNIT, matrix->inputs);
    const int first_row = first_row_of(linear, tile);

    struct packing p = {.rows = first_row_of(linear, tile + 1) - first_row, .count = end - first};
    p.tile = tile_at(linear, place) + (size_t)first / BLOCK * p.rows * linear->block_floats;
    p.order = matrix->order ? matrix->order + first : NULL;
    for (; p.row < p.rows; p.row++) {
        p.values = row_at(linear->input, first_row + p.row) + (p.order ? 0 : first);
        if (matrix->integers)
            matrix->integers->pack(&p, matrix->format);
        else
            linear->cpu->kernels->pack(p.tile, p.row, p.rows, p.values, p.count,
                                       linear->blank.format);
    }
}

static int packing_tasks(const struct linear *linear)
{
    return linear->held_rows ? 0 : linear->slices * linear->tile_count;
}

static void prepare(void *context, int task, int thread)
{
    const struct linear *linear = context;
    const int tile = task % linear->tile_count;
    if (task < packing_tasks(linear))
        pack_tile(linear, tile, first_row_of(linear, tile), task / linear->tile_count);
    else
        adapting_shrink(linear->cpu, task - packing_tasks(linear));
}

/* Which outputs a panel's two columns of cells are. */
struct panel {
    int index;
    int parts[2], cells[2];
    const char *start;
    size_t bytes;
    int chunk_lines;
    const struct lean_panel *lean; /* or NULL */
    const char *widened;           /* its cells, if the linear `widens` */
};

/* How the tiles of a task fetch weights. */
struct fetch_plan {
    const char *next; /* panel */
    int lines, share; /* of it for each chunk: those that are left, and each tile's */
    bool is_cold;     /* nobody has fetched the task's own panel */
};

/* The tiles share the fetching of the panel that the thread will take next: the one before, if it
 * is stealing. A tile that finds its weights cold reads them as fast as they come instead. */
static struct fetch_plan plan_fetching(const struct linear *linear, const struct panel *panel,
                                       struct linear_thread *own, int tiles)
{
    const bool goes_back = own->last_start == panel->start + panel->bytes;
    struct fetch_plan plan = {
        goes_back ? panel->start - panel->bytes : panel->start + panel->bytes, panel->chunk_lines,
        .is_cold = (tiles == 1 && linear->passes_once) ||
                   !(goes_back ? own->went_back : own->last_end == panel->start)};
    plan.share = ROUND_UP(DIVIDE_UP(plan.lines, MAX_OF(tiles - plan.is_cold, 1)), 2);
    *own = (struct linear_thread){own->held_block, goes_back, panel->start,
                                  panel->start + panel->bytes};
    return plan;
}

static void fetch_with_tile(const struct linear *linear, const struct panel *panel,
                            struct fetch_plan *plan, struct product *product)
{
    product->streams = plan->is_cold ? linear->cpu->streams : STREAM_NOTHING;
    if (plan->is_cold) {
        product->prefetch = panel->start + STREAM_DISTANCE;
        product->prefetch_lines = ROUND_UP(plan->lines, 2);
        plan->is_cold = false;
        return;
    }
    product->prefetch = plan->next;
    product->prefetch_lines = MIN_OF(plan->share, ROUND_UP(MAX_OF(plan->lines, 0), 2));
    plan->next += (size_t)product->prefetch_lines * product->chunks * LINE;
    plan->lines -= product->prefetch_lines;
}

static const char *widen_panel(const struct linear *linear, const char *group, int thread)
{
    const struct matrix *matrix = linear->matrix;
    const int group_cells = 4 * matrix->format.group_blocks, cells = 2 * matrix->chunks;
    char *to = linear->cpu->widened + thread * linear->cpu->widened_bytes;
    for (int done = 0; done < cells; done += group_cells) {
        linear->cpu->kernels->widen(to + done * cell_bytes(DTYPE_BF16), group + FP8_HEADER_BYTES,
                                    MIN_OF(cells - done, group_cells));
        group += FP8_HEADER_BYTES + group_cells * format_cell_bytes(matrix->format);
    }
    return to;
}

/* Each group's sums are scaled and added to those before. */
static void multiply_fp8(const struct linear *linear, const struct panel *panel,
                         const struct product *whole)
{
    const int group_chunks = 2 * linear->matrix->format.group_blocks;
    const size_t cell_size = format_cell_bytes(linear->blank.format);
    const char *group = whole->columns[0];
    struct product product = *whole;
    product.chunk_stride = 2 * cell_size;
    for (int done = 0; done < whole->chunks; done += group_chunks) {
        product.first_chunk = done;
        product.chunks = MIN_OF(whole->chunks - done, group_chunks);
        product.scales = (const float *)group;
        product.columns[0] = panel->widened ? panel->widened + done * product.chunk_stride
                                            : group + FP8_HEADER_BYTES;
        product.columns[1] = product.columns[0] + cell_size;
        for (int i = 0; i < 2; i++)
            product.biases[i] = done + group_chunks < whole->chunks ? NULL : whole->biases[i];
        linear->cpu->kernels->multiply(&product);

        group += FP8_HEADER_BYTES + product.chunks * whole->chunk_stride;
        product.prefetch += (size_t)product.prefetch_lines * product.chunks * LINE;
        product.scattered_count = 0;
    }
}

static void multiply(const struct linear *linear, const struct panel *panel,
                     const struct product *product)
{
    if (linear->matrix->integers)
        linear->matrix->integers->multiply(product);
    else if (linear->matrix->format.coding == CODING_FP8)
        multiply_fp8(linear, panel, product);
    else
        linear->cpu->kernels->multiply(product);
}

/* One that only adapters have gets the weights of the last. */
static struct panel panel_at(const struct linear *linear, int index)
{
    const struct matrix *matrix = linear->matrix;
    struct panel panel = {index, {0, 1}, {index, index}};
    if (!matrix->gated) {
        int part = 0;
        while (part + 1 < matrix->parts && index >= matrix->first_panels[part + 1])
            part++;
        const int cell = 2 * (index - matrix->first_panels[part]);
        panel = (struct panel){index, {part, part}, {cell, cell + 1}};
    }

    const int stored = MIN_OF(index, matrix->panels - 1);
    const size_t *starts = matrix->starts;
    panel.start = matrix->cells + (starts ? starts[stored] : stored * linear->panel_bytes);
    panel.bytes = starts ? starts[stored + 1] - starts[stored] : linear->panel_bytes;
    panel.lean = panel.bytes < linear->panel_bytes ? (const void *)panel.start : NULL;
    panel.chunk_lines =
        (int)DIVIDE_UP(panel.lean ? LEAN_CHUNK_BYTES : linear->blank.chunk_stride, LINE);
    return panel;
}

static void multiply_adapted(const struct linear *linear, const struct panel *panel,
                             struct product *product, int first_row)
{
    struct output_cell cells[2];
    struct extent reads[2 * MOST_TILE_ROWS];
    int count = 0;
    for (int i = 0; i < 2; i++) {
        cells[i] = (struct output_cell){panel->parts[i], panel->cells[i], first_row, product->rows};
        count += adapting_list_reads(linear->cpu, &cells[i], reads + count);
    }
    size_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += reads[i].end - reads[i].start;
    product->scattered = reads;
    product->scattered_count = count;
    product->scattered_lines = DIVIDE_UP((int)(bytes / LINE), product->chunks);

    if (panel->index < linear->needs.base_panels) {
        multiply(linear, panel, product);
    } else {
        for (int row = 0; row < product->rows; row++)
            memset(product->out + row * product->out_stride, 0, PANEL * sizeof(float));
    }
    product->scattered = NULL;
    for (int i = 0; i < 2; i++)
        adapting_finish(linear->cpu, &cells[i], product->out + i * CELL, product->out_stride);
}

static void multiply_tile(const struct linear *linear, const struct panel *panel,
                          struct product *product, int first_row)
{
    const struct rows *output = &linear->outputs[panel->parts[0]];
    float *out = row_at(*output, first_row) + panel->cells[0] * CELL;
    const bool gated = linear->matrix->gated;

    /* Stores that miss would hold up all those behind them. */
    for (int row = 0; row < product->rows; row++) {
        __builtin_prefetch(out + row * output->stride, 1);
        if (!gated)
            __builtin_prefetch(out + row * output->stride + CELL, 1);
    }

    _Alignas(LINE) float sums[MOST_TILE_ROWS][PANEL];
    product->out = linear->activation ? sums[0] : out;
    product->out_stride = linear->activation ? PANEL : output->stride;
    if (linear->adapted)
        multiply_adapted(linear, panel, product, first_row);
    else
        multiply(linear, panel, product);
    product->out = NULL;

    for (int row = 0; linear->activation && row < product->rows; row++)
        linear->activation(out + row * output->stride, sums[row], gated ? sums[row] + CELL : NULL,
                           gated ? CELL : PANEL);
}

/* Returns the block's first tile, which is packed if the thread does not hold it yet. */
static const float *find_block(const struct linear *linear, int block, int thread)
{
    const int first_tile = first_tile_of(linear, block);
    const int first_row = first_row_of(linear, first_tile);
    if (linear->held_rows == 0)
        return tile_at(linear, first_row);

    const int place = thread * linear->held_rows;
    int *held = &linear->cpu->linear_threads[thread].held_block;
    if (*held != block) {
        for (int tile = first_tile; tile < first_tile_of(linear, block + 1); tile++)
            pack_tile(linear, tile, place + first_row_of(linear, tile) - first_row, 0);
        *held = block;
    }
    return tile_at(linear, place);
}

static void multiply_panel(void *context, int task, int thread)
{
    const struct linear *linear = context;
    const struct matrix *matrix = linear->matrix;
    const int block = task / linear->needs.panels;
    struct panel panel = panel_at(linear, task % linear->needs.panels);
    const int first_tile = first_tile_of(linear, block);
    const int tiles = first_tile_of(linear, block + 1) - first_tile;

    char *restored = linear->cpu->widened + thread * linear->cpu->widened_bytes;
    const char *cells = panel.lean ? restored : panel.start;
    struct product product = linear->blank;
    product.columns[0] = cells;
    product.columns[1] = cells + linear->cell_bytes;
    product.tile = find_block(linear, block, thread);
    product.lean = panel.lean;
    product.restored = restored;
    product.keeps = tiles > FEW_TILES || !linear->passes_once;
    if (linear->widens)
        panel.widened = widen_panel(linear, cells, thread);
    for (int i = 0; i < 2; i++) {
        const float *bias = linear->adapted ? NULL : matrix->biases[panel.parts[i]];
        product.biases[i] = bias ? bias + panel.cells[i] * CELL : NULL;
    }

    struct fetch_plan plan =
        plan_fetching(linear, &panel, &linear->cpu->linear_threads[thread], tiles);
    for (int i = 0, row = first_row_of(linear, first_tile); i < tiles; i++, row += product.rows) {
        product.rows = first_row_of(linear, first_tile + i + 1) - row;
        fetch_with_tile(linear, &panel, &plan, &product);
        multiply_tile(linear, &panel, &product, row);
        product.lean = product.keeps ? NULL : panel.lean;
        product.tile += product.rows * linear->row_floats;
    }
}

/* A narrow matrix has too few panels for many threads. More blocks give more tasks, but each reads
 * the weights again, so a few rows are only divided if threads would otherwise have nothing. */
static int blocks_to_fill(const struct linear *linear, int threads)
{
    const int panels = linear->needs.panels;
    const int to_occupy = MIN_OF(threads / panels, linear->tile_count);
    const int to_balance = DIVIDE_UP(TASKS_PER_THREAD * threads, panels);
    return MAX_OF(to_occupy, MIN_OF(to_balance, linear->input.count / (BLOCK_ROWS / 2)));
}

/* If every thread can have blocks of its own, it packs each just before it needs it, always into
 * the same memory. The tiles then never leave its cache. */
static void choose_blocks(struct linear *linear)
{
    const int rows = linear->input.count, threads = pool_threads(linear->cpu->pool);
    const size_t bytes = rows * linear->row_floats * sizeof(float);
    linear->block_count =
        (int)MIN_OF(DIVIDE_UP(bytes, BLOCK_BYTES), (size_t)DIVIDE_UP(rows, BLOCK_ROWS));
    if (rows < threads * BLOCK_ROWS) {
        linear->block_count = MAX_OF(linear->block_count, blocks_to_fill(linear, threads));

        /* A thread then mostly packs the columns that it computed in the linear before. */
        const int inputs = linear->matrix->inputs;
        const int most = MIN_OF(inputs / SLICE_UNIT, (int)((int64_t)rows * inputs / SLICE_VALUES));
        linear->slices = MAX_OF(MIN_OF(threads, most), 1);
        return;
    }

    linear->block_count = ROUND_UP(linear->block_count, threads);
    linear->held_rows = DIVIDE_UP(linear->tile_count, linear->block_count) * linear->tile_rows;
    for (int thread = 0; thread < threads; thread++)
        linear->cpu->linear_threads[thread].held_block = -1;
}

static size_t widened_bytes_of(const struct plan *plan, const struct matrix *matrix)
{
    const bool needs_room = matrix->format.coding == CODING_FP8 || compaction_suits(plan, matrix);
    return needs_room ? (size_t)PLAIN_CHUNK_BYTES * (matrix->chunks + 1) : 0;
}

void linear_lay_out(struct cpu *cpu, struct region *region)
{
    const struct plan *plan = cpu->base.plan;
    size_t widest = 0;
    for (size_t i = 0; i < plan->values.count; i++)
        widest = MAX_OF(widest, (size_t)plan->values.items[i].stride);

    /* Each thread's block is rounded up to whole tiles. */
    const int threads = pool_threads(cpu->pool);
    const int sharing = MIN_OF(threads, cpu_linear_rows(cpu) / BLOCK_ROWS);
    cpu->linear_threads = region_take(region, threads, sizeof *cpu->linear_threads);
    cpu->widened_bytes = widened_bytes_of(plan, &cpu->head);
    for (size_t i = 0; i < plan->ops.count; i++)
        cpu->widened_bytes =
            MAX_OF(cpu->widened_bytes, widened_bytes_of(plan, &cpu->weights[i].matrix));
    cpu->widened = region_take(region, threads, cpu->widened_bytes);
    cpu->tiles = region_take(region, cpu_linear_rows(cpu) + sharing * MOST_TILE_ROWS,
                             widest * sizeof(float));
}

static struct linear start_linear(const struct cpu *cpu, const struct matrix *matrix,
                                  struct rows input, const struct rows *outputs,
                                  activation_kernel *activation)
{
    struct linear linear = {cpu, matrix, input, outputs, activation, .tiles = cpu->tiles};
    linear.tile_rows = matrix->integers ? INTEGER_TILE_ROWS : cpu->kernels->tile_rows;
    linear.tile_count = DIVIDE_UP(input.count, linear.tile_rows);
    linear.passes_once = matrix->integers ||
                         DIVIDE_UP(input.count, linear.tile_count) <= cpu->kernels->one_pass_rows;
    linear.widens = matrix->format.coding == CODING_FP8 && linear.tile_count > 1;
    const struct format format =
        linear.widens ? (struct format){DTYPE_BF16, matrix->format.round} : matrix->format;
    const bool has_pairs =
        cpu->kernels->packs_pairs && format.dtype == DTYPE_BF16 && format.round && !format.coding;
    linear.block_floats = matrix->integers
                              ? packed_block_bytes(matrix->format.round) / sizeof(float)
                          : has_pairs ? BLOCK / 2
                                      : BLOCK;
    linear.row_floats = matrix_blocks(matrix) * linear.block_floats;
    linear.block_count = linear.slices = 1;
    linear.panel_bytes = matrix_panel_bytes(matrix);
    linear.cell_bytes = format_cell_bytes(matrix->format);
    linear.blank = (struct product){
        .format = format,
        .chunks = matrix->integers ? matrix_blocks(matrix) : matrix->chunks,
        .chunk_stride =
            matrix->integers ? linear.panel_bytes / matrix_blocks(matrix) : 2 * linear.cell_bytes};
    linear.needs = (struct adapting_needs){.panels = matrix->panels, .base_panels = matrix->panels};
    return linear;
}

void linear_run(struct cpu *cpu, const struct matrix *matrix, struct rows input,
                const struct rows *outputs, activation_kernel *activation)
{
    if (input.count == 0)
        return;
    struct linear linear = start_linear(cpu, matrix, input, outputs, activation);
    linear.adapted = adapting_begin(cpu, matrix, input, &linear.needs);
    choose_blocks(&linear);

    pool_run(cpu->pool, linear.needs.tasks + packing_tasks(&linear), prepare, &linear);
    const struct matrix *next = input.count <= BLOCK_ROWS ? matrix->next : NULL;
    pool_foretell(cpu->pool,
                  next ? (struct pool_reads){next->cells, matrix_bytes(next), next->panels}
                       : (struct pool_reads){0});
    pool_run(cpu->pool, linear.block_count * linear.needs.panels, multiply_panel, &linear);
}

/* Linears of one shape, each of one block. */
struct team {
    struct linear members[MAX_LINEAR_JOBS];
    int count, rows;
    float *free_tiles;
};

static void prepare_member(void *context, int task, int thread)
{
    struct team *team = context;
    for (int tile = 0; tile < team->members[task].tile_count; tile++)
        prepare(&team->members[task], tile, thread);
}

static void multiply_member(void *context, int task, int thread)
{
    struct team *team = context;
    const int panels = team->members[0].needs.panels;
    multiply_panel(&team->members[task / panels], task % panels, thread);
}

static void run_team(const struct cpu *cpu, struct team *team)
{
    if (team->count > 0) {
        pool_run(cpu->pool, team->count, prepare_member, team);
        pool_run(cpu->pool, team->count * team->members[0].needs.panels, multiply_member, team);
    }
    team->count = team->rows = 0;
    team->free_tiles = cpu->tiles;
}

/* Adapters keep their state for one linear at a time, and many rows keep all threads busy anyway.
 */
static bool runs_alone(const struct linear_job *job)
{
    return job->input.adapters || job->input.count > BLOCK_ROWS;
}

void linear_run_all(struct cpu *cpu, const struct linear_job *jobs, int count,
                    activation_kernel *activation)
{
    struct team team;
    team.count = 0;
    run_team(cpu, &team);
    for (const struct linear_job *job = jobs; job < jobs + count; job++) {
        if (runs_alone(job) || job->input.count == 0)
            continue;
        if (team.rows + job->input.count > cpu_linear_rows(cpu))
            run_team(cpu, &team);
        struct linear *member = &team.members[team.count++];
        *member = start_linear(cpu, job->matrix, job->input, job->outputs, activation);
        member->tiles = team.free_tiles;
        team.rows += job->input.count;
        team.free_tiles += job->input.count * ROUND_UP(member->row_floats, CELL);
    }
    run_team(cpu, &team);

    for (const struct linear_job *job = jobs; job < jobs + count; job++) {
        if (runs_alone(job))
            linear_run(cpu, job->matrix, job->input, job->outputs, activation);
    }
}

static struct rows rows_in_focus(const struct cpu *cpu, int value)
{
    struct rows rows = cpu_rows(cpu, value);
    const struct columns focus = cpu_focus(cpu, rows);
    rows.data = row_at(rows, focus.first);
    rows.count = focus.count;
    rows.adapters = rows.adapters ? rows.adapters + focus.first : NULL;
    return rows;
}

void linear_op(struct backend *backend, const struct op *op)
{
    struct cpu *cpu = cpu_of(backend);
    struct rows outputs[MAX_OP_VALUES];
    for (int i = 0; i < MAX_OP_VALUES; i++)
        outputs[i] = rows_in_focus(cpu, op->outputs[i]);
    linear_run(cpu, &cpu_weights(cpu, op)->matrix, rows_in_focus(cpu, op->inputs[0]), outputs,
               cpu_activation(cpu, op->activation));
}
