/* Makes blocks of integer codes, for one tier. A lane is a column, so no result depends on the
 * tier's width. */
#pragma once

#include "backend/cpu/kernels/dots.h"

/* The codes of a coding, and what is tried for it. */
struct search {
    float lowest, highest;
    float lowest_zero, highest_zero, zero_step;
    int zeros, scales;
    float first_factor, factor_step; /* of the scale that just covers the weights */
    int inputs;
};

/* A choice for each column. */
struct grid {
    vector scale, zero;
};

INLINE vector nearest_whole(vector x)
{
    return (x + 0x1.8p23f) - 0x1.8p23f;
}

INLINE vector hold_between(vector x, vector low, vector high)
{
    return vector_min(vector_max(x, low), high);
}

INLINE vector nearest_compact_scale(vector scale)
{
    scale = hold_between(scale, vector_splat(0x1p-47f), vector_splat(0x1p16f));
    return (vector)(((bit_vector)scale + (1 << 16)) & ~((1u << 17) - 1));
}

/* The code less its zero. */
INLINE vector steps_of(vector weight, vector inverse, struct grid grid, struct search search)
{
    return nearest_whole(
        hold_between(weight * inverse, search.lowest - grid.zero, search.highest - grid.zero));
}

INLINE vector error_of(const float *weights, struct grid grid, struct search search)
{
    const vector inverse = 1 / grid.scale;
    vector errors[2] = {0};
#pragma GCC unroll 2
    for (int i = 0; i < search.inputs; i += 2) {
        UNROLL
        for (int j = 0; j < 2; j++) {
            const vector weight = vector_load(weights + (i + j) * CELL);
            const vector miss =
                vector_fma(steps_of(weight, inverse, grid, search), -grid.scale, weight);
            errors[j] = vector_fma(miss, miss, errors[j]);
        }
    }
    return errors[0] + errors[1];
}

/* Tries the zeros nearest to the one that centres the weights, each with several scales. */
INLINE struct grid choose_grid(const float *weights, struct search search)
{
    vector low = vector_splat(-0x1p-60f), high = vector_splat(0x1p-60f);
    for (int i = 0; i < search.inputs; i++) {
        low = vector_min(vector_load(weights + i * CELL), low);
        high = vector_max(vector_load(weights + i * CELL), high);
    }
    const vector centre = search.lowest + (search.highest - search.lowest) * (low / (low - high));
    const vector first = nearest_whole(centre / search.zero_step - (float)(search.zeros - 1) / 2);

    struct grid best = {vector_splat(1)};
    vector least = vector_splat(INFINITY);
    for (int z = 0; z < search.zeros; z++) {
        const vector zero =
            hold_between((first + (float)z) * search.zero_step, vector_splat(search.lowest_zero),
                         vector_splat(search.highest_zero));
        const vector covering =
            vector_max(high / (search.highest + 0.5f - zero), low / (search.lowest - 0.5f - zero));
        for (int s = 0; s < search.scales; s++) {
            const float factor = search.first_factor + search.factor_step * (float)s;
            const struct grid grid = {nearest_compact_scale(covering * factor), zero};
            const vector error = error_of(weights, grid, search);
            best.scale = vector_select(error < least, grid.scale, best.scale);
            best.zero = vector_select(error < least, grid.zero, best.zero);
            least = vector_min(error, least);
        }
    }
    return best;
}

INLINE void write_codes(char *codes, enum coding coding, const float *weights, struct grid grid,
                        struct search search)
{
    const vector inverse = 1 / grid.scale;
    const int quads_a_byte = coding == CODING_INT4 ? 2 : 1;
    for (int quad = 0; quad < BLOCK_QUADS; quad += quads_a_byte) {
        bit_vector word = {0};
        UNROLL
        for (int i = 0; i < 4 * quads_a_byte; i++) {
            const vector weight =
                vector_load(weights + (i % 4 * BLOCK_QUADS + quad + i / 4) * CELL);
            const vector code = steps_of(weight, inverse, grid, search) + grid.zero;
            word |= ((bit_vector) __builtin_convertvector(code, int_vector) & 0xff)
                    << (i % 4 * 8 + i / 4 * 4);
        }
        memcpy(codes + quad / quads_a_byte * LINE, &word, sizeof word);
    }
}

INLINE void quantize_columns(struct block_place to, enum coding coding, const float *weights,
                             struct search search)
{
    const struct grid grid = choose_grid(weights, search);
    const bit_vector zero =
        (bit_vector) __builtin_convertvector(grid.zero / search.zero_step, int_vector);
    const half_vector header = __builtin_convertvector(
        ((bit_vector)grid.scale - (COMPACT_EXPONENT_BIAS << 23)) >> 13 | (zero & 15), half_vector);
    memcpy(to.header, &header, sizeof header);
    for (int block = 0; block < search.inputs / BLOCK; block++)
        write_codes(run_block(to, coding, block).codes, coding, weights + block * BLOCK * CELL,
                    grid, search);
}

static void quantize(struct block_place to, struct format format, float *weights)
{
    const int inputs = run_blocks_of(format) * BLOCK;
    const struct search for_int4 = {0,
                                    15,
                                    0,
                                    15,
                                    1,
                                    .zeros = 2,
                                    .scales = 7,
                                    .first_factor = 0.92f,
                                    .factor_step = 0.03f,
                                    .inputs = BLOCK};
    const struct search for_int8 = {-128,
                                    127,
                                    -64,
                                    56,
                                    8,
                                    .zeros = 1,
                                    .scales = 4,
                                    .first_factor = 1,
                                    .factor_step = 0.012f,
                                    .inputs = inputs};
    if (is_turned(format)) {
        for (int i = 0; i < inputs * CELL; i++)
            weights[i] *= 1 / (float)inputs;
        run_turn(weights, inputs, CELL);
    }
    for (int column = 0; column < CELL; column += LANES) {
        const struct block_place own = {to.header + 2 * column, to.codes + 4 * column};
        if (format.coding == CODING_INT4)
            quantize_columns(own, CODING_INT4, weights + column, for_int4);
        else
            quantize_columns(own, CODING_INT8, weights + column, for_int8);
    }
}

static void place(char *restrict codes, enum coding coding, int column,
                  const uint8_t *restrict from)
{
    uint32_t quads[BLOCK_QUADS];
#pragma GCC unroll 1
    for (int j = 0; j < BLOCK_QUADS; j++)
        quads[j] = from[j] | from[j + 8] << 8 | from[j + 16] << 16 | (uint32_t)from[j + 24] << 24;

    uint32_t *words = (uint32_t *)codes + column;
    for (int j = 0; coding == CODING_INT8 && j < BLOCK_QUADS; j++)
        words[j * CELL] = quads[j] ^ 0x80808080;
    for (int j = 0; coding == CODING_INT4 && j < BLOCK_QUADS / 2; j++)
        words[j * CELL] = quads[2 * j] | quads[2 * j + 1] << 4;
}
