/* Runs a linear on the thread pool. Its rows are cut into tiles and packed; then each task takes
 * one panel of weights through a block of tiles, while it prefetches the next panel. */
#include "backend/cpu/state.h"

enum {
    /* Rows are taken in blocks of about this size, which stay in cache while the weights pass. */
    BLOCK_BYTES = 512 << 10,

    /* Each block reads all the weights again, which takes this many rows to pay for. */
    BLOCK_ROWS = 96,
};

struct linear {
    const struct kernels *kernels;
    const struct matrix *matrix;
    struct rows input;
    const struct rows *outputs;
    activation_kernel *activation;
    float *tiles;
    int tile_count, block_count;
};

/* Rows are spread evenly, since a tile of few rows cannot keep the multipliers busy. */
static int first_row_of(const struct linear *linear, int tile)
{
    return (int)((int64_t)linear->input.count * tile / linear->tile_count);
}

static float *tile_at(const struct linear *linear, int first_row)
{
    return linear->tiles + (size_t)first_row * linear->matrix->chunks * CELL;
}

static void pack_tile(void *context, int tile, int thread)
{
    const struct linear *linear = context;
    int first = first_row_of(linear, tile);
    int rows = first_row_of(linear, tile + 1) - first;
    for (int row = 0; row < rows; row++)
        linear->kernels->pack(tile_at(linear, first), row, rows, row_at(linear->input, first + row),
                              linear->matrix->inputs, linear->matrix->format);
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

static void multiply_gated(const struct linear *linear, struct product product, int first_row,
                           int panel)
{
    _Alignas(LINE) float sums[MAX_TILE_ROWS][PANEL];
    product.out = sums[0];
    product.out_stride = PANEL;
    linear->kernels->multiply(&product);
    for (int row = 0; row < product.rows; row++)
        linear->activation(row_at(linear->outputs[0], first_row + row) + panel * CELL, sums[row],
                           sums[row] + CELL, CELL);
}

static void multiply_panel(void *context, int task, int thread)
{
    const struct linear *linear = context;
    const struct matrix *matrix = linear->matrix;
    int block = task / matrix->panels;
    int panel = task % matrix->panels;
    int part = 0;
    while (panel >= matrix->first_panels[part + 1])
        part++;

    struct product product = {
        .format = matrix->format,
        .chunks = matrix->chunks,
        .columns = {matrix_cell(matrix, 2 * panel, 0), matrix_cell(matrix, 2 * panel + 1, 0)},
        .chunk_stride = 2 * cell_bytes(matrix->format.dtype),
        .bias = matrix->bias ? matrix->bias + panel * PANEL : NULL,
        .out_stride = linear->outputs[part].stride,
    };
    int first_tile = linear->tile_count * block / linear->block_count;
    int tiles = linear->tile_count * (block + 1) / linear->block_count - first_tile;
    for (int i = 0, row = first_row_of(linear, first_tile); i < tiles; i++, row += product.rows) {
        product.rows = first_row_of(linear, first_tile + i + 1) - row;
        product.tile = tile_at(linear, row);
        plan_prefetch(&product, i, tiles);
        if (matrix->gated) {
            multiply_gated(linear, product, row, panel);
            continue;
        }
        product.out =
            row_at(linear->outputs[part], row) + (panel - matrix->first_panels[part]) * PANEL;
        linear->kernels->multiply(&product);
    }
}

void linear_run(struct cpu *cpu, const struct matrix *matrix, struct rows input,
                const struct rows *outputs, activation_kernel *activation)
{
    if (input.count == 0)
        return;
    struct linear linear = {cpu->kernels, matrix, input, outputs, activation, cpu->tiles};
    linear.tile_count = DIVIDE_UP(input.count, cpu->kernels->tile_rows);

    size_t bytes = (size_t)input.count * matrix->inputs * sizeof(float);
    linear.block_count =
        (int)MIN_OF(DIVIDE_UP(bytes, BLOCK_BYTES), (size_t)DIVIDE_UP(input.count, BLOCK_ROWS));

    pool_run(cpu->pool, linear.tile_count, pack_tile, &linear);
    pool_run(cpu->pool, linear.block_count * matrix->panels, multiply_panel, &linear);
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
