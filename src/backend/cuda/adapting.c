/* Groups a step's rows by adapter, and launches the kernels that adapt a product. */
#include "backend/cuda/adapting.h"

#include "backend/cuda/adapter.h"
#include "backend/cuda/kernels/adapting.h"

enum {
    FEW_ROWS = 128
};

struct cuda_adapting {
    /* On the device. */
    struct gpu_adapter *adapters;         /* of each seat */
    struct row_group *groups[ROW_SPACES]; /* of the step */
    struct row_group *gathered;           /* of the running op */
    float *sums, *thin;
    size_t thin_floats;

    /* On the host. */
    struct reach *reaches; /* of all adapters so far, for each op and then the head */
    struct gpu_adapter *seated;
    struct row_group *grouped;
    struct row_group **filling; /* for each seat */
};

/* Smaller groups keep more of the GPU busy, and larger ones read the weights less often. */
static int group_rows_for(int rows)
{
    return rows <= FEW_ROWS ? TILE_ROWS : GROUP_ROWS;
}

static int heads_of(struct bank bank)
{
    return bank.kind == BANK_HEADS ? bank.count : 1;
}

static int sums_width(const struct gpu_matrix *matrix, struct bank bank)
{
    return ROUND_UP(heads_of(bank) * matrix->panels * PANEL_COLUMNS, ROW_ALIGNMENT);
}

void cuda_adapting_lay_out(struct cuda *cuda, struct region *region)
{
    if (cuda->limits.adapters == 0)
        return;
    const struct plan *plan = cuda->base.plan;
    size_t most_copies = 1, sums = 0, thin = MAX_LORA_RANK; /* for each token */
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind != OP_LINEAR && op->kind != OP_GATED_LINEAR)
            continue;
        const size_t copies = MAX_OF(plan->values.items[op->inputs[0]].top_k, 1);
        most_copies = MAX_OF(most_copies, copies);
        sums = MAX_OF(sums, copies * sums_width(&cuda->ops[i].matrix, op->bank));
        thin = MAX_OF(thin, copies * op->weight_count * MAX_LORA_RANK);
    }

    const size_t rows = cuda->most_rows, seats = cuda->limits.adapters + 1;
    const size_t groups = rows / TILE_ROWS + seats; /* each seat may leave one unfilled */
    struct cuda_adapting own = {.thin_floats = rows * thin};
    own.adapters = gpu_take(region, seats, sizeof *own.adapters);
    for (int space = 0; space < ROW_SPACES; space++)
        own.groups[space] = gpu_take(region, groups, sizeof(struct row_group));
    own.gathered = gpu_take(region, rows * most_copies, sizeof *own.gathered);
    own.sums = gpu_take(region, rows * sums, sizeof(float));
    own.thin = gpu_take(region, own.thin_floats, sizeof(float));
    if (!region->start)
        return;

    own.reaches = memory_alloc(plan->ops.count + 1, sizeof *own.reaches);
    own.seated = memory_alloc(seats, sizeof *own.seated);
    own.grouped = memory_alloc(groups, sizeof *own.grouped);
    own.filling = memory_alloc(seats, sizeof(struct row_group *));
    own.seated[0].vocab_size = plan->vocab_size;
    cuda->adapting = memory_copy(&own, sizeof own);
}

void cuda_adapting_free(struct cuda *cuda)
{
    if (!cuda->adapting)
        return;
    free(cuda->adapting->reaches);
    free(cuda->adapting->seated);
    free(cuda->adapting->grouped);
    free(cuda->adapting->filling);
    free(cuda->adapting);
}

/* From the seats in `cuda->seats`. */
static void stage_groups(struct cuda *cuda, enum row_space space)
{
    struct cuda_adapting *own = cuda->adapting;
    const int rows = cuda->rows[space];
    memset(own->filling, 0, (cuda->limits.adapters + 1) * sizeof(struct row_group *));

    struct row_group *next = own->grouped;
    for (int row = 0; row < rows; row++) {
        const int seat = cuda->seats[row];
        struct row_group **group = &own->filling[seat];
        if (!*group || (*group)->count == group_rows_for(rows)) {
            *group = next++;
            **group = (struct row_group){own->seated[seat].ops};
        }
        (*group)->rows[(*group)->count++] = row;
    }
    own->grouped->total = (int32_t)(next - own->grouped);
    cuda_stage(cuda, own->groups[space], own->grouped, own->grouped->total * sizeof *next);
}

/* Leaves them in `cuda->seats` too. */
static void stage_seats(struct cuda *cuda, enum row_space space)
{
    const struct step *step = cuda->step;
    memset(cuda->seats, 0, cuda->rows[space] * sizeof *cuda->seats);
    for (int i = 0; i < step->chunk_count; i++) {
        const struct columns rows = step_chunk_rows(&step_chunks(step)[i], space);
        for (int row = rows.first; row < rows.first + rows.count; row++)
            cuda->seats[row] = step_chunks(step)[i].adapter;
    }
    cuda_stage(cuda, cuda->row_seats[space], cuda->seats, cuda->rows[space] * sizeof *cuda->seats);
}

bool cuda_adapting_begin(struct cuda *cuda, const struct backend_adapter *const *adapters)
{
    struct cuda_adapting *own = cuda->adapting;
    bool has_grown = false;
    for (int i = 0; i < cuda->step->chunk_count; i++) {
        const int seat = step_chunks(cuda->step)[i].adapter;
        if (seat == 0)
            continue;
        struct cuda_adapter *adapter = cuda_adapter_of(adapters[seat]);
        for (size_t op = 0; !adapter->has_run && op <= cuda->base.plan->ops.count; op++)
            has_grown |= reach_extend(&own->reaches[op], adapter->reaches[op]);
        adapter->has_run = true;
        own->seated[seat] = adapter->on_device;
    }
    cuda_stage(cuda, own->adapters, own->seated, (cuda->limits.adapters + 1) * sizeof *own->seated);
    for (enum row_space space = 0; space < ROW_SPACES; space++) {
        stage_seats(cuda, space);
        stage_groups(cuda, space);
    }
    return has_grown;
}

struct seating cuda_adapting_seating(const struct cuda *cuda, const struct op *op, int value)
{
    const struct plan *plan = cuda->base.plan;
    const int index = op ? (int)(op - plan->ops.items) : (int)plan->ops.count;
    if (!cuda->adapts || (op && cuda->adapting->reaches[index].columns == 0))
        return (struct seating){0};
    return (struct seating){cuda_seats_of(cuda, value), cuda->adapting->adapters, index};
}

int cuda_adapting_head_columns(const struct cuda *cuda)
{
    const struct plan *plan = cuda->base.plan;
    return MAX_OF(plan->head.columns,
                  cuda->adapts ? cuda->adapting->reaches[plan->ops.count].columns : 0);
}

/* The step's groups serve for a whole row space; other rows are grouped on the device. */
static void find_groups(struct cuda *cuda, struct seating seating, struct bank bank,
                        struct adapting_args *args)
{
    const struct cuda_adapting *own = cuda->adapting;
    const int rows = args->input.rows;
    for (enum row_space space = 0; space < ROW_SPACES; space++) {
        if (seating.seats == cuda->row_seats[space] && rows == cuda->rows[space]) {
            args->groups = own->groups[space];
            return;
        }
    }

    const struct gather_args gather = {seating,
                                       bank.kind == BANK_EXPERTS ? cuda->dispatch.experts : NULL,
                                       rows, group_rows_for(rows), own->gathered};
    gpu_launch(cuda->gpu, (struct launch){"shrink_gather",
                                          &gather,
                                          {1},
                                          MIN_OF(ROUND_UP(rows, WARP), GATHER_THREADS),
                                          sizeof(int)});
    args->groups = own->gathered;
    args->is_gathered = true;
}

/* How many tasks there are is known only on the device, so there are as many blocks as can run at
 * once, unless even a group for each row would leave some idle. */
static void adapt_heads(struct cuda *cuda, const struct adapting_args *args, int heads)
{
    const enum dtype type = args->input.type;
    const int64_t rows = args->input.rows;
    const int group_rows = group_rows_for(args->input.rows);
    const int room = DIVIDE_UP(gpu_facts(cuda->gpu)->multiprocessors, heads);
    char name[32];
    snprintf(name, sizeof name, "shrink_%s_%d", dtype_name(type), group_rows);
    gpu_launch(cuda->gpu, (struct launch){name,
                                          args,
                                          {(int)MIN_OF(rows * args->weight_tiles, room), heads},
                                          SHRINK_THREADS,
                                          sizeof(float) * group_rows * SHRINK_ROW_FLOATS});

    const int tiles = args->tiles[0] + args->tiles[1] + args->tiles[2];
    const int blocks = room * EXPAND_BLOCKS(group_rows);
    snprintf(name, sizeof name, "expand_%s_%d", type == DTYPE_F32 ? "float32" : "narrow",
             group_rows);
    gpu_launch(cuda->gpu, (struct launch){name,
                                          args,
                                          {(int)MIN_OF(rows * tiles, blocks), heads},
                                          EXPAND_THREADS,
                                          sizeof(struct expand_task[EXPAND_TASKS]) +
                                              sizeof(float) * group_rows * EXPAND_ROW_FLOATS});
}

void cuda_adapting_multiply(struct cuda *cuda, const struct cuda_product *product,
                            struct seating seating)
{
    const struct cuda_adapting *own = cuda->adapting;
    const struct gpu_matrix *matrix = product->matrix;
    const int rows = product->input.rows;
    if (!seating.seats || own->reaches[seating.op].columns == 0 || rows == 0) {
        cuda_linear_multiply(cuda->gpu, product, &cuda->dispatch);
        return;
    }

    /* The head's sums are ended where they lie. */
    const bool is_head = matrix == &cuda->head;
    const int width = sums_width(matrix, product->bank);
    struct adapting_args args = {
        .matrix = *matrix,
        .op = seating.op,
        .input = product->input,
        .sums =
            is_head ? product->outputs[0] : (struct view){own->sums, DTYPE_F32, rows, width, width},
        .activation = product->activation,
        .weight_tiles = own->reaches[seating.op].tiles,
        .thin = own->thin,
        .thin_width = own->reaches[seating.op].thin_width,
    };
    memcpy(args.outputs, product->outputs, sizeof args.outputs);
    for (int part = 0; part < (matrix->gated ? 1 : matrix->parts); part++)
        args.tiles[part] =
            DIVIDE_UP(is_head ? cuda_adapting_head_columns(cuda) : matrix->columns[part],
                      matrix->gated ? EXPAND_SIDE : 2 * EXPAND_SIDE);
    find_groups(cuda, seating, product->bank, &args);

    struct cuda_product bare = *product;
    bare.outputs[0] = args.sums;
    bare.is_bare = true;
    cuda_linear_multiply(cuda->gpu, &bare, &cuda->dispatch);

    const int heads = heads_of(product->bank);
    const int together =
        (int)MIN_OF(own->thin_floats / rows / MAX_OF(args.thin_width, 1), (size_t)heads);
    for (; args.first_head < heads; args.first_head += together)
        adapt_heads(cuda, &args, MIN_OF(heads - args.first_head, together));
}
