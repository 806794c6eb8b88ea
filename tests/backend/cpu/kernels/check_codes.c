/* Checks the kernels for weights that are codes against plain scalar code. */
#include "trial.h"

enum {
    MAX_BLOCKS = 12,
    MAX_RUN = MAX_RUN_BLOCKS * BLOCK,
    MAX_INPUTS = MAX_BLOCKS * BLOCK,
    FP8_ROWS = 60, /* a multiple of every tier's tile */
    FP8_CHUNKS = 3,
};

struct fp8_operands {
    float left[FP8_ROWS][FP8_CHUNKS * CELL];
    uint8_t cells[FP8_CHUNKS][2][CELL][CELL];
    float scales[PANEL], bias[PANEL];
};

static float fp8_dot(const struct fp8_operands *operands, const struct product *product, int row,
                     int column)
{
    float sum = 0;
    for (int turn = product->first_chunk * CELL; turn < FP8_CHUNKS * CELL; turn++) {
        const int i = turn ^ 1;
        const float x = operands->left[row][i];
        const uint8_t code = operands->cells[i / CELL][column / CELL][i % CELL][column % CELL];
        sum = fmaf(product->format.round ? float_from_bf16(float_to_bf16(x)) : x,
                   float_from_fp8(code) / FP8_TO_HALF, sum);
    }
    return sum;
}

/* Way 0 is the plain product, 1 has scales, and 2 also starts at the second chunk. */
static void check_fp8_tile(struct trial *trial, const struct fp8_operands *operands,
                           struct product product, int first, int way)
{
    float tile[MAX_TILE_ROWS * FP8_CHUNKS * CELL], out[MAX_TILE_ROWS][PANEL];
    for (int row = 0; row < product.rows; row++) {
        trial->kernels->pack(tile, row, product.rows, operands->left[first + row],
                             FP8_CHUNKS * CELL, product.format);
        for (int column = 0; column < PANEL; column++)
            out[row][column] = (float)column;
    }
    product.tile = tile;
    product.out = out[0];
    product.scales = way > 0 ? operands->scales : NULL;
    product.first_chunk = way == 2;
    product.chunks = FP8_CHUNKS - product.first_chunk;
    for (int i = 0; i < 2; i++)
        product.columns[i] += product.first_chunk * product.chunk_stride;
    trial->kernels->multiply(&product);

    for (int i = 0; i < product.rows * PANEL; i++) {
        const int column = i % PANEL;
        float sum = fp8_dot(operands, &product, first + i / PANEL, column);
        sum = way > 0 ? sum * operands->scales[column] : sum;
        sum = way == 2 ? sum + (float)column : sum;
        expect(trial, "multiply with FP8", out[i / PANEL][column], sum + operands->bias[column], 0);
    }
}

static void check_fp8_cells(struct trial *trial, const struct fp8_operands *operands,
                            struct format format, const char *cells)
{
    struct product product = {
        .format = format,
        .columns = {cells, cells + format_cell_bytes(format)},
        .chunk_stride = 2 * format_cell_bytes(format),
        .biases = {operands->bias, operands->bias + CELL},
        .out_stride = PANEL,
    };
    for (int wanted = 1; wanted <= MAX_TILE_ROWS; wanted++) {
        for (int first = 0; first < FP8_ROWS; first += product.rows) {
            product.rows = MIN_OF(MIN_OF(wanted, trial->kernels->tile_rows), FP8_ROWS - first);
            check_fp8_tile(trial, operands, product, first, wanted % 3);
        }
    }
}

void check_fp8(struct trial *trial)
{
    struct fp8_operands operands;
    for (int row = 0; row < FP8_ROWS; row++)
        fill(trial, operands.left[row], FP8_CHUNKS * CELL, 3);
    fill(trial, operands.scales, PANEL, 2);
    fill(trial, operands.bias, PANEL, 1);
    for (size_t i = 0; i < sizeof operands.cells; i++)
        ((uint8_t *)operands.cells)[i] = (uint8_t)(i * 37 + i / 256);

    float widened[sizeof operands.cells / 2];
    trial->kernels->widen((char *)widened, (const char *)operands.cells, 2 * FP8_CHUNKS);

    for (int round = 0; round < 2; round++) {
        check_fp8_cells(trial, &operands, (struct format){DTYPE_F32, round, CODING_FP8},
                        (const char *)operands.cells);
        check_fp8_cells(trial, &operands, (struct format){DTYPE_BF16, round},
                        (const char *)widened);
    }
}

struct operands {
    struct format format;
    int inputs, rows;
    int32_t order[MAX_INPUTS];
    float left[INTEGER_TILE_ROWS][MAX_INPUTS], bias[PANEL];
    float weights[MAX_INPUTS][PANEL]; /* that the codes stand for */
    float panel[MAX_BLOCKS * (BLOCK * PANEL / 4 + PANEL)];
};

static struct block_place place_in(struct operands *o, int block, int half)
{
    const size_t header = header_bytes_of(o->format.compact);
    const size_t codes = block_bytes_of(o->format.coding);
    const int group = block / o->format.group_blocks;
    char *panel = (char *)o->panel;
    return (struct block_place){panel + group * 2 * (header + o->format.group_blocks * codes) +
                                    half * header,
                                panel + (group + 1) * 2 * header + (2 * block + half) * codes};
}

/* Some columns have only the lowest code, or the highest, with the zero at the other end. */
static void make_stored_block(struct trial *trial, struct operands *o, int block, int column)
{
    const enum coding coding = o->format.coding;
    const int top = coding == CODING_INT4 ? 15 : 255, group = block / o->format.group_blocks;
    const int zero = column < 2 ? column * top : (column * 7 + group * 5) % (top + 1);
    const float scale = (float)(column - 9 + 2 * group) / 512;
    uint8_t codes[BLOCK];
    for (int i = 0; i < BLOCK; i++) {
        codes[i] = column < 2 ? top - zero : random_below(&trial->random, top + 1);
        o->weights[block * BLOCK + i][column] = (float)(codes[i] - zero) * scale;
    }

    const struct block_place place = place_in(o, block, column / CELL);
    trial->integers->place(place.codes, coding, column % CELL, codes);
    ((uint32_t *)place.header)[column % CELL] = header_word(coding, scale, zero);
    for (int i = 0; i < BLOCK; i++)
        expect(trial, "place", block_get(place, o->format, i, column % CELL),
               o->weights[block * BLOCK + i][column], 0);
}

/* The step of an even grid over the weights that the codes are to stand for, and over zero, as it
 * shows in the plain weights. */
static double even_step(float (*weights)[CELL], struct format format, int column)
{
    const int run = run_blocks_of(format) * BLOCK;
    float own[MAX_RUN], low = 0, high = 0;
    for (int i = 0; i < run; i++)
        own[i] = weights[i][column];
    if (is_turned(format))
        run_turn(own, run, 1);
    for (int i = 0; i < run; i++) {
        low = fminf(own[i], low);
        high = fmaxf(own[i], high);
    }
    return is_turned(format) ? (high - low) / 255 / sqrt(run) : (high - low) / 15;
}

/* Some columns are all zero, have one sign, or are tiny. No weight may be more than a few steps
 * off, and all together about as near as on an even grid; our zeros are coarser. */
static void make_compact_run(struct trial *trial, struct operands *o, int block, int half)
{
    const int run = run_blocks_of(o->format) * BLOCK;
    float wanted[MAX_RUN][CELL] = {0}, given[MAX_RUN * CELL];
    fill(trial, (float *)wanted, run * CELL, 1);
    const float sizes[CELL] = {0, 3, 3, 1e-9f, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    for (int i = 0; i < run; i++) {
        wanted[i][0] = 0;
        wanted[i][1] = fabsf(wanted[i][1]);
        wanted[i][2] = -fabsf(wanted[i][2]);
        wanted[i][3] *= sizes[3];
    }
    const struct block_place place = place_in(o, block, half);
    trial->integers->quantize(place, o->format, memcpy(given, wanted, sizeof given));

    const double step = o->format.coding == CODING_INT4 ? 2.0 / 15 : 3.0 / 255;
    double squares = 0, even_squares = 0;
    for (int column = 0; column < CELL; column++) {
        even_squares += run * pow(even_step(wanted, o->format, column), 2) / 12;
        float weights[MAX_RUN];
        run_read(place, o->format, column, weights);
        for (int i = 0; i < run; i++) {
            expect(trial, "quantize", weights[i], wanted[i][column], 2 * step * sizes[column]);
            squares += pow(weights[i] - wanted[i][column], 2);
            o->weights[block * BLOCK + i][half * CELL + column] =
                block_get(place_in(o, block + i / BLOCK, half), o->format, i % BLOCK, column);
        }
    }
    expect(trial, "quantize's error", (float)(squares / even_squares), 0, 1.3);
}

/* Also gives the sum of the terms' magnitudes. */
static double dot(const struct operands *o, int row, int column, double *size)
{
    const int run = run_blocks_of(o->format) * BLOCK;
    double sum = 0;
    for (int first = 0; first < o->inputs; first += run) {
        float inputs[MAX_RUN] = {0}, largest = 0x1p-100f;
        for (int i = first; i < MIN_OF(first + run, o->inputs); i++)
            inputs[i - first] = o->left[row][o->order[i]];
        if (is_turned(o->format))
            run_turn(inputs, run, 1);
        for (int i = 0; i < run; i++)
            largest = fmaxf(largest, fabsf(inputs[i]));
        for (int i = 0; i < run; i++) {
            const double x = o->format.round
                                 ? rintf(inputs[i] * (127 / largest)) * (largest / 127.0)
                                 : inputs[i];
            sum += x * o->weights[first + i][column];
            *size += fabs(x * o->weights[first + i][column]);
        }
    }
    return sum;
}

static void multiply(const struct trial *trial, const struct operands *o, float *out)
{
    float tile[INTEGER_TILE_ROWS * MAX_INPUTS];
    const bool is_ordered = o->order[0] != 0;
    for (int row = 0; row < o->rows; row++)
        trial->integers->pack(&(struct packing){tile, row, o->rows, o->left[row],
                                                is_ordered ? o->order : NULL, o->inputs},
                              o->format);
    trial->integers->multiply(&(struct product){
        .format = o->format,
        .rows = o->rows,
        .chunks = DIVIDE_UP(o->inputs, BLOCK),
        .tile = tile,
        .columns = {(const char *)o->panel},
        .biases = {o->bias, o->bias + CELL},
        .out = out,
        .out_stride = OUT_STRIDE,
        .streams = o->rows % STREAMINGS,
    });
}

static void check_rows(struct trial *trial, struct operands *o)
{
    float out[(INTEGER_TILE_ROWS + 1) * OUT_STRIDE], alone[PANEL];
    for (size_t i = 0; i < COUNT_OF(out); i++)
        out[i] = GUARD;
    multiply(trial, o, out);
    for (int i = 0; i < (int)COUNT_OF(out); i++) {
        const int row = i / OUT_STRIDE, column = i % OUT_STRIDE;
        double size = 1;
        if (row < o->rows && column < PANEL) {
            const double sum = dot(o, row, column, &size) + o->bias[column];
            expect(trial, "integer multiply", out[i], sum, 2e-6 * size);
        } else {
            expect(trial, "integer multiply's guard", out[i], GUARD, 0);
        }
    }

    o->rows = 1;
    multiply(trial, o, alone);
    for (int column = 0; column < PANEL; column++)
        expect(trial, "a row alone", alone[column], out[column], 0);

    o->left[0][o->inputs / 2] = NAN;
    multiply(trial, o, alone);
    expect(trial, "a row with NaN", isnan(alone[5]) ? 1 : 0, 1, 0);
}

/* The second and the third row have only the largest codes. */
static void check_product(struct trial *trial, struct operands *o)
{
    for (int i = 0; i < o->inputs; i++)
        o->order[i] = o->rows % 3 ? i : o->inputs - 1 - i;
    for (int row = 0; row < o->rows; row++) {
        fill(trial, o->left[row], MAX_INPUTS, 3);
        for (int i = 0; (row == 1 || row == 2) && i < MAX_INPUTS; i++)
            o->left[row][i] = row == 1 ? 5 : -5;
    }
    fill(trial, o->bias, PANEL, 1);
    for (int block = 0; block < DIVIDE_UP(o->inputs, BLOCK); block++) {
        for (int half = 0; o->format.compact && block % run_blocks_of(o->format) == 0 && half < 2;
             half++)
            make_compact_run(trial, o, block, half);
        for (int column = 0; !o->format.compact && column < PANEL; column++)
            make_stored_block(trial, o, block, column);
    }
    check_rows(trial, o);
}

void check_integers(struct trial *trial)
{
    const int inputs[] = {1, 32, 47, 96, 192, 125, MAX_INPUTS};
    for (int kind = 0; kind < 8; kind++) {
        for (int rows = 1; rows <= INTEGER_TILE_ROWS; rows++) {
            const int count = inputs[rows % COUNT_OF(inputs)], blocks = DIVIDE_UP(count, BLOCK);
            struct format format = {.round = kind & 2,
                                    .coding = kind & 4 ? CODING_INT4 : CODING_INT8,
                                    .group_blocks = kind & 1 ? 1 : 1 + rows % 4,
                                    .compact = kind & 1};
            if (is_turned(format))
                format.group_blocks = MIN_OF(blocks & -blocks, MAX_RUN_BLOCKS);
            check_product(trial, &(struct operands){format, count, rows});
        }
    }
}
