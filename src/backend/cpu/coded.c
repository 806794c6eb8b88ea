/* Fills matrices of codes. A column's codes depend on that column's weights alone, so it makes no
 * difference which rank holds it, or beside which others. */
#include "backend/cpu/coded.h"

#include <math.h>

#include "backend/cpu/select.h"

enum {
    /* For tensors that lie input by input, so that a stripe takes a read for every few inputs. */
    NARROWEST_STRIPE = 64,
    WIDEST_STRIPE = 256,
};

/* A part of a quantized matrix, which is used turned, comes as floats. */
static enum coding source_coding_of(const struct tensor *part)
{
    return part->stored && part->stored->quantized ? part->stored->quantized->coding : CODING_NONE;
}

/* Eight bits hold a part of integers with next to no loss, since its inputs are rounded anyway. */
static enum coding coding_of(const struct weight *weight, enum dtype dtype)
{
    if (weight->matrix->quantized)
        return weight->matrix->quantized->coding;
    const enum coding source = source_coding_of(weight->matrix);
    return source && source != CODING_FP8 && dtype != DTYPE_F32 ? CODING_INT8 : weight->coding;
}

/* FP8 has one scale for each output. Turned groups must all be whole. */
static int own_group_blocks(enum coding coding, int blocks)
{
    if (coding != CODING_INT8)
        return coding == CODING_FP8 ? blocks : 1;
    int group = MAX_RUN_BLOCKS;
    while (blocks % group != 0)
        group /= 2;
    return group;
}

void coded_choose_format(struct matrix *matrix, const struct weight *weight, enum dtype dtype,
                         const struct kernels *kernels)
{
    _Static_assert((int)GROUP_UNIT == BLOCK, "a checkpoint's groups are whole blocks");
    const struct quantized *stored = weight->matrix->quantized;
    const enum coding coding = coding_of(weight, dtype);
    if (source_coding_of(weight->matrix) == CODING_FP8 && dtype != DTYPE_F32)
        matrix->format = (struct format){DTYPE_F16};
    if (coding == CODING_NONE)
        return;

    const bool is_integer = coding != CODING_FP8;
    const enum dtype own_dtype = stored ? stored->dtype : weight->matrix->dtype;
    const bool is_bf16 = (dtype == DTYPE_OTHER ? own_dtype : dtype) == DTYPE_BF16;
    matrix->format = (struct format){
        DTYPE_F32,
        .round = is_integer ? dtype != DTYPE_F32 : is_bf16,
        .coding = coding,
        .group_blocks =
            stored ? stored->group / BLOCK : own_group_blocks(coding, matrix_blocks(matrix)),
        .compact = is_integer && !stored,
    };
    matrix->integers = is_integer ? select_integer_kernels(kernels) : NULL;
    matrix->order = stored ? stored->order : NULL;
}

void coded_free_scratch(struct coded_scratch *scratch)
{
    array_free(&scratch->floats);
    array_free(&scratch->stored);
    array_free(&scratch->bytes);
}

int coded_stripe_width(const struct weight *weight, int threads)
{
    if (!weight->matrix->quantized && !weight->transposed)
        return CELL;
    const int even = ROUND_UP(DIVIDE_UP(weight->columns, threads), CELL);
    return MIN_OF(MAX_OF(even, NARROWEST_STRIPE), WIDEST_STRIPE);
}

/* Where a column of the stripe has a block. */
static struct block_place place_of(const struct coded_stripe *stripe, int column, int block)
{
    const int cell = (stripe->columns.first + column) / CELL;
    return matrix_block(stripe->matrix, matrix_place(stripe->matrix, stripe->part, cell), block);
}

static int groups_of(const struct matrix *matrix)
{
    return DIVIDE_UP(matrix_blocks(matrix), matrix->format.group_blocks);
}

/* For one block of CELL columns, or of the last few. */
static void place_codes(const struct coded_stripe *stripe, const struct codes *from, int first,
                        int block)
{
    const struct matrix *matrix = stripe->matrix;
    const enum coding coding = matrix->format.coding;
    const struct block_place to = place_of(stripe, first, block);
    const int count = MIN_OF(matrix->inputs - block * BLOCK, BLOCK);
    const int groups = groups_of(matrix), group = block / matrix->format.group_blocks;
    const bool starts_group = block % matrix->format.group_blocks == 0;

    for (int i = 0; i < MIN_OF(from->count - first, CELL); i++) {
        const size_t column = first + i, at = column * groups + group;
        const uint8_t *codes = from->codes + column * matrix->inputs + block * BLOCK;
        uint8_t padded[BLOCK] = {0};
        if (count < BLOCK)
            codes = memcpy(padded, codes, count);

        if (coding != CODING_FP8) {
            matrix->integers->place(to.codes, coding, i, codes);
            if (starts_group)
                ((uint32_t *)to.header)[i] = header_word(coding, from->scales[at], from->zeros[at]);
            continue;
        }
#pragma GCC unroll 32
        for (int input = 0; input < BLOCK; input++)
            to.codes[block_fp8_index(input, i)] = (char)codes[input];
        if (starts_group)
            ((float *)to.header)[i] = from->scales[at] * FP8_TO_HALF;
    }
}

static void place_all(const struct coded_stripe *stripe, const struct codes *from)
{
    for (int first = 0; first < from->count; first += CELL) {
        for (int block = 0; block < matrix_blocks(stripe->matrix); block++)
            place_codes(stripe, from, first, block);
    }
}

static struct codes reserve_codes(const struct coded_stripe *stripe, struct coded_scratch *scratch)
{
    const size_t count = stripe->columns.count, inputs = stripe->matrix->inputs;
    const size_t groups = groups_of(stripe->matrix);
    uint8_t *bytes = array_reserve(&scratch->bytes, count * (inputs + groups));
    return (struct codes){.count = (int)count,
                          .codes = bytes,
                          .zeros = bytes + count * inputs,
                          .scales = array_reserve(&scratch->stored, count * groups)};
}

static bool repack(const struct coded_stripe *stripe, struct coded_scratch *scratch,
                   struct error *error)
{
    struct codes all = reserve_codes(stripe, scratch);
    all.first = stripe->columns.first;
    if (!weight_read_codes(stripe->weight, &all, error))
        return false;
    place_all(stripe, &all);
    return true;
}

/* Fills the scratch memory's floats with [columns][inputs]. */
static bool read_floats(const struct coded_stripe *stripe, struct coded_scratch *scratch,
                        struct error *error)
{
    const struct weight *weight = stripe->weight;
    const struct tensor *tensor = weight->matrix;
    const struct columns columns = stripe->columns;
    const size_t inputs = weight->inputs, count = columns.count * inputs;
    float *floats = array_reserve(&scratch->floats, count);
    float *stored = array_reserve(&scratch->stored, count);
    if (!weight->transposed) {
        const struct weight_slice slice = {weight, tensor, columns.first, columns.count};
        if (!weight_slice_read(slice, stored, error))
            return false;
        dtype_widen(floats, stored, tensor->dtype, count);
        return true;
    }

    for (size_t input = 0; input < inputs; input++) {
        const size_t first = input * tensor->shape[1] + weight_output(weight, columns.first);
        if (!tensor_read_floats(tensor, first, columns.count, stored, error))
            return false;
        for (int i = 0; i < columns.count; i++)
            floats[i * inputs + input] = stored[i];
    }
    return true;
}

/* Of the magnitudes. They are compared as bits, so that a NaN wins. */
static float largest_of(const float *values, size_t count)
{
    int32_t lanes[CELL] = {0}, largest = 0;
    size_t done = 0;
    for (; done + CELL <= count; done += CELL) {
        for (int i = 0; i < CELL; i++)
            lanes[i] = MAX_OF(lanes[i], (int32_t)(float_to_bits(values[done + i]) & INT32_MAX));
    }
    for (; done < count; done++)
        largest = MAX_OF(largest, (int32_t)(float_to_bits(values[done]) & INT32_MAX));
    for (int i = 0; i < CELL; i++)
        largest = MAX_OF(largest, lanes[i]);
    return float_from_bits(largest);
}

/* One scale for each output. */
static void quantize_to_fp8(const struct coded_stripe *stripe, struct coded_scratch *scratch)
{
    const struct codes all = reserve_codes(stripe, scratch);
    const size_t inputs = stripe->matrix->inputs;
    for (int column = 0; column < all.count; column++) {
        const float *weights = scratch->floats.items + column * inputs;
        const float scale = MAX_OF(largest_of(weights, inputs), 0x1p-100f) / FP8_LARGEST;
        all.scales[column] = scale;
        for (size_t i = 0; i < inputs; i++)
            all.codes[column * inputs + i] = float_to_fp8(weights[i] / scale);
    }
    place_all(stripe, &all);
}

static void quantize_to_integers(const struct coded_stripe *stripe, const float *floats)
{
    const struct matrix *matrix = stripe->matrix;
    const int run = run_blocks_of(matrix->format);
    for (int first = 0; first < stripe->columns.count; first += CELL) {
        for (int block = 0; block < matrix_blocks(matrix); block += run) {
            _Alignas(LINE) float cells[2 * MAX_RUN_BLOCKS][CELL * CELL];
            memset(cells[2 * run - 1], 0, sizeof cells[0]);
            for (int i = 0; i < MIN_OF(matrix->chunks - 2 * block, 2 * run); i++) {
                const int input = block * BLOCK + i * CELL;
                const struct patch patch = {
                    floats + (size_t)first * matrix->inputs + input, matrix->inputs,
                    .rows = MIN_OF(stripe->columns.count - first, CELL),
                    .width = MIN_OF(matrix->inputs - input, CELL), .rows_are_columns = true};
                stripe->kernels->fill_cell((char *)cells[i], DTYPE_F32, &patch);
            }
            matrix->integers->quantize(place_of(stripe, first, block), matrix->format,
                                       (float *)cells);
        }
    }
}

bool coded_load(const struct coded_stripe *stripe, struct coded_scratch *scratch,
                struct error *error)
{
    const struct tensor *tensor = stripe->weight->matrix;
    if (tensor->quantized)
        return repack(stripe, scratch, error);
    if (!read_floats(stripe, scratch, error))
        return false;

    /* A compact header's largest scale reaches that far. */
    const size_t count = (size_t)stripe->columns.count * stripe->matrix->inputs;
    if (!(largest_of(scratch->floats.items, count) <= 0x1p16f))
        return error_fail(error, ERROR_UNSUPPORTED,
                          "tensor %s has a weight that is NaN or beyond 65536, so it cannot be "
                          "quantized; see --quantization-ignore",
                          tensor->name);
    if (stripe->matrix->integers)
        quantize_to_integers(stripe, scratch->floats.items);
    else
        quantize_to_fp8(stripe, scratch);
    return true;
}

void coded_read_column(const struct matrix *matrix, int column, float *to, size_t stride)
{
    const int run = run_blocks_of(matrix->format);
    for (int block = 0; block < matrix_blocks(matrix); block += run) {
        float weights[MAX_RUN_BLOCKS * BLOCK];
        run_read(matrix_block(matrix, column / CELL, block), matrix->format, column % CELL,
                 weights);
        for (int i = 0; i < MIN_OF(matrix->inputs - block * BLOCK, run * BLOCK); i++) {
            const int input = block * BLOCK + i;
            to[(matrix->order ? matrix->order[input] : input) * stride] = weights[i];
        }
    }
}
