/* Runs a linear on the thread pool. Its rows are cut into tiles and packed; then each task takes
 * one panel of weights through a block of tiles, while it prefetches the next panel. */
#include "backend/cpu/adapting.h"

enum {
    /* Rows are taken in blocks of about this size, which stay in cache while the weights pass. */
    BLOCK_BYTES = 512 << 10,

    /* Each block reads all the weights again, which takes this many rows to pay for. */
    BLOCK_ROWS = 96,
};

struct linear {
    const struct cpu *cpu;
    const struct matrix *matrix;
    struct rows input;
    const struct rows *outputs;
    activation_kernel *activation;
    int tile_count, block_count;
    bool adapted;
    struct adapting_needs needs;
};

/* Rows are spread evenly, since a tile of few rows cannot keep the multipliers busy. */
static int first_row_of(const struct linear *linear, int tile)
{
    return (int)((int64_t)linear->input.count * tile / linear->tile_count);
}

static float *tile_at(const struct linear *linear, int first_row)
{
    return linear->cpu->tiles + (size_t)first_row * linear->matrix->chunks * CELL;
}

static void pack_tile(const struct linear *linear, int tile)
{
    int first = first_row_of(linear, tile);
    int rows = first_row_of(linear, tile + 1) - first;
    for (int row = 0; row < rows; row++)
        linear->cpu->kernels->pack(tile_at(linear, first), row, rows,
                                   row_at(linear->input, first + row), linear->matrix->inputs,
                                   linear->matrix->format);
}

static void prepare(void *context, int task, int thread)
{
    const struct linear *linear = context;
    if (task < linear->tile_count)
        pack_tile(linear, task);
    else
        adapting_shrink(linear->cpu, task - linear->tile_count);
}

/* Gives tile `index` of `count` its share of the next panel to fetch. */
static void plan_prefetch(struct product *product, int index, int count)
{
    int lines = (int)(product->chunk_stride / LINE);
    int share = ROUND_UP(DIVIDE_UP(lines, count), 2);
    int done = MIN_OF(index * share, lines);
    product->prefetch = product->columns[0] + (size_t)(lines + done) * product->chunks * LINE;
    product->prefetch_lines = MIN_OF(share, lines - done);
    product->streams = count == 1;
}

/* Which outputs a panel's two columns of cells are. */
struct panel {
    int index;
    int parts[2], cells[2];
};

static struct panel panel_at(const struct matrix *matrix, int index)
{
    if (matrix->gated)
        return (struct panel){index, {0, 1}, {index, index}};
    int part = 0;
    while (part + 1 < matrix->parts && index >= matrix->first_panels[part + 1])
        part++;
    int cell = 2 * (index - matrix->first_panels[part]);
    return (struct panel){index, {part, part}, {cell, cell + 1}};
}

static void multiply_tile(const struct linear *linear, const struct panel *panel,
                          const struct product *product, int first_row)
{
    if (panel->index < linear->needs.base_panels) {
        linear->cpu->kernels->multiply(product);
    } else {
        for (int row = 0; row < product->rows; row++)
            memset(product->out + row * product->out_stride, 0, PANEL * sizeof(float));
    }
    for (int i = 0; linear->adapted && i < 2; i++)
        adapting_finish(
            linear->cpu, panel->parts[i], panel->cells[i], first_row,
            (struct rows){product->out + i * CELL, product->rows, CELL, product->out_stride});
}

static void multiply_and_activate(const struct linear *linear, const struct panel *panel,
                                  struct product product, int first_row)
{
    _Alignas(LINE) float sums[MAX_TILE_ROWS][PANEL];
    product.out = sums[0];
    product.out_stride = PANEL;
    multiply_tile(linear, panel, &product, first_row);

    const bool gated = linear->matrix->gated;
    for (int row = 0; row < product.rows; row++)
        linear->activation(row_at(linear->outputs[0], first_row + row) + panel->cells[0] * CELL,
                           sums[row], gated ? sums[row] + CELL : NULL, gated ? CELL : PANEL);
}

static void multiply_panel(void *context, int task, int thread)
{
    const struct linear *linear = context;
    const struct matrix *matrix = linear->matrix;
    int block = task / linear->needs.panels;
    struct panel panel = panel_at(matrix, task % linear->needs.panels);
    struct rows output = linear->outputs[panel.parts[0]];

    struct product product = {
        .format = matrix->format,
        .chunks = matrix->chunks,
        .chunk_stride = 2 * cell_bytes(matrix->format.dtype),
        .out_stride = output.stride,
    };
    for (int i = 0; i < 2; i++) {
        const float *bias = linear->adapted ? NULL : matrix->biases[panel.parts[i]];
        product.biases[i] = bias ? bias + panel.cells[i] * CELL : NULL;
        product.columns[i] =
            matrix_cell(matrix, 2 * MIN_OF(panel.index, matrix->panels - 1) + i, 0);
    }

    int first_tile = linear->tile_count * block / linear->block_count;
    int tiles = linear->tile_count * (block + 1) / linear->block_count - first_tile;
    for (int i = 0, row = first_row_of(linear, first_tile); i < tiles; i++, row += product.rows) {
        product.rows = first_row_of(linear, first_tile + i + 1) - row;
        product.tile = tile_at(linear, row);
        plan_prefetch(&product, i, tiles);
        if (linear->activation) {
            multiply_and_activate(linear, &panel, product, row);
            continue;
        }
        product.out = row_at(output, row) + panel.cells[0] * CELL;
        multiply_tile(linear, &panel, &product, row);
    }
}

void linear_run(struct cpu *cpu, const struct matrix *matrix, struct rows input,
                const struct rows *outputs, activation_kernel *activation)
{
    if (input.count == 0)
        return;
    struct linear linear = {cpu, matrix, input, outputs, activation};
    linear.tile_count = DIVIDE_UP(input.count, cpu->kernels->tile_rows);
    linear.needs = (struct adapting_needs){.panels = matrix->panels, .base_panels = matrix->panels};
    linear.adapted = adapting_begin(cpu, matrix, input, &linear.needs);

    size_t bytes = (size_t)input.count * matrix->inputs * sizeof(float);
    linear.block_count =
        (int)MIN_OF(DIVIDE_UP(bytes, BLOCK_BYTES), (size_t)DIVIDE_UP(input.count, BLOCK_ROWS));

    pool_run(cpu->pool, linear.tile_count + linear.needs.tasks, prepare, &linear);
    pool_run(cpu->pool, linear.block_count * linear.needs.panels, multiply_panel, &linear);
}

void linear_op(struct backend *backend, const struct op *op)
{
    struct cpu *cpu = cpu_of(backend);
    struct rows outputs[MAX_OP_VALUES];
    for (int i = 0; i < MAX_OP_VALUES; i++)
        outputs[i] = cpu_rows(cpu, op->outputs[i]);
    linear_run(cpu, &cpu_weights(cpu, op)->matrix, cpu_rows(cpu, op->inputs[0]), outputs,
               cpu_activation(cpu, op->activation));
}
