/* The two halves of an adapter's term, for one tier. Both take rows from anywhere in a step. Rows
 * of one adapter share each load of its weights, and get the bits that they would get alone. */
#pragma once

#include "backend/cpu/kernels/product.h"

enum {
    /* The sums of so many rows and weight rows fit in the registers. */
    SHRINK_SIDE = LANES == 16 ? 4 : 2,
    EXPAND_ROWS = LANES == 16 ? 4 : 2,
};

INLINE vector load_in_order(enum dtype dtype, const char *row, int index)
{
    if (dtype == DTYPE_F32)
        return vector_load(row + index * sizeof(float));
    row += index * sizeof(uint16_t);
    return dtype == DTYPE_F16 ? vector_load_f16(row) : vector_load_bf16(row);
}

/* Some rows against SHRINK_SIDE weight rows. The type and the count are constants. */
struct shrink_tile {
    enum dtype dtype;
    int rows, first_row, first_weight;
};

INLINE void shrink_chunk(struct lanes sums[][SHRINK_SIDE], struct shrink_tile tile,
                         const float *const *x, const char *const *weights, int at)
{
    UNROLL
    for (int v = 0; v < CELL_VECTORS; v++) {
        UNROLL
        for (int j = 0; j < SHRINK_SIDE; j++) {
            vector weight = load_in_order(tile.dtype, weights[j], at + v * LANES);
            UNROLL
            for (int row = 0; row < tile.rows; row++)
                sums[row][j].parts[v] =
                    vector_fma(weight, vector_load(x[row] + v * LANES), sums[row][j].parts[v]);
        }
    }
}

INLINE void shrink_tile(const struct shrinking *s, struct shrink_tile tile)
{
    const size_t row_bytes = ROUND_UP(s->inputs, CELL) * dtype_size(tile.dtype);
    const char *weights[SHRINK_SIDE];
    struct lanes sums[SHRINK_SIDE][SHRINK_SIDE];
    UNROLL
    for (int j = 0; j < SHRINK_SIDE; j++) {
        weights[j] = s->weights + MIN_OF(tile.first_weight + j, s->count - 1) * row_bytes;
        UNROLL
        for (int row = 0; row < tile.rows; row++)
            sums[row][j] = (struct lanes){0};
    }

    /* The weight rows of the next tile arrive meanwhile. */
    uintptr_t ahead = (uintptr_t)(tile.first_weight + SHRINK_SIDE < s->count
                                      ? weights[0] + SHRINK_SIDE * row_bytes
                                      : s->next);
    const float *x[SHRINK_SIDE];
    int at = 0;
    for (; at + CELL <= s->inputs; at += CELL) {
        UNROLL
        for (size_t i = 0; i < SHRINK_SIDE * CELL * dtype_size(tile.dtype) / LINE; i++)
            prefetch_to_l2(ahead + i * LINE);
        ahead += SHRINK_SIDE * CELL * dtype_size(tile.dtype);
        UNROLL
        for (int row = 0; row < tile.rows; row++)
            x[row] = s->x[tile.first_row + row] + at;
        shrink_chunk(sums, tile, x, weights, at);
    }
    if (at < s->inputs) {
        float padded[SHRINK_SIDE][CELL] = {0};
        for (int row = 0; row < tile.rows; row++)
            x[row] = memcpy(padded[row], s->x[tile.first_row + row] + at,
                            (s->inputs - at) * sizeof(float));
        shrink_chunk(sums, tile, x, weights, at);
    }

    UNROLL
    for (int j = 0; j < SHRINK_SIDE; j++) {
        UNROLL
        for (int row = 0; row < tile.rows; row++) {
            if (tile.first_weight + j < s->count)
                s->out[tile.first_row + row][tile.first_weight + j] =
                    lanes_total(sums[row][j]) * s->scale;
        }
    }
}

INLINE void shrink_as(const struct shrinking *s, enum dtype dtype)
{
    for (int j = 0; j < s->count; j += SHRINK_SIDE) {
        int row = 0;
        for (; row + SHRINK_SIDE <= s->rows; row += SHRINK_SIDE)
            shrink_tile(s, (struct shrink_tile){dtype, SHRINK_SIDE, row, j});
        for (; row < s->rows; row++)
            shrink_tile(s, (struct shrink_tile){dtype, 1, row, j});
    }
}

static void shrink(const struct shrinking *shrinking)
{
    if (shrinking->dtype == DTYPE_BF16)
        shrink_as(shrinking, DTYPE_BF16);
    else if (shrinking->dtype == DTYPE_F16)
        shrink_as(shrinking, DTYPE_F16);
    else
        shrink_as(shrinking, DTYPE_F32);
}

/* One cell of `rows` rows that have the same weights. The arithmetic and the count are constants.
 */
struct expand_tile {
    enum arithmetic arithmetic;
    int rows, cell;
    float *out;
    size_t out_stride;
};

INLINE void expand_tile(const struct term *terms, struct expand_tile tile)
{
    const size_t pair_bytes = 2 * CELL * (tile.arithmetic == FMA_F32 ? 4 : 2);
    const int pairs = terms->rank / 2;
    const char *up = terms->up + (size_t)tile.cell * pairs * pair_bytes;

    /* Even and odd ranks have a sum each, so that one row alone does not wait for every product. */
    vector sums[EXPAND_ROWS][2][CELL_VECTORS];
    UNROLL
    for (int row = 0; row < tile.rows; row++) {
        UNROLL
        for (int v = 0; v < CELL_VECTORS; v++)
            sums[row][0][v] = sums[row][1][v] = (vector){0};
    }
    for (int pair = 0; pair < pairs; pair++, up += pair_bytes) {
        UNROLL
        for (int i = 0; i < 2 * CELL_VECTORS; i++) {
            const int odd = i % 2;
            const int v = i / 2;
            const int turn = tile.arithmetic == FMA_BF16 ? !odd : odd;
            vector weight = load_weights(tile.arithmetic, up, turn, v * LANES);
            UNROLL
            for (int row = 0; row < tile.rows; row++)
                sums[row][odd][v] = vector_fma(
                    weight, vector_splat(terms[row].thin[2 * pair + odd]), sums[row][odd][v]);
        }
    }

    UNROLL
    for (int row = 0; row < tile.rows; row++) {
        UNROLL
        for (int v = 0; v < CELL_VECTORS; v++) {
            float *out = tile.out + row * tile.out_stride + v * LANES;
            const int column = tile.cell * CELL + v * LANES;
            vector y = vector_load(out);
            if (pairs > 0)
                y += sums[row][0][v] + sums[row][1][v];
            if (terms->gain)
                y *= vector_load(terms->gain + column);
            if (terms->bias)
                y += vector_load(terms->bias + column);
            vector_store(out, y);
        }
    }
}

/* Returns the rows done. */
INLINE int expand_some(const struct term *terms, struct expand_tile tile)
{
    if (tile.rows >= EXPAND_ROWS && terms->run >= EXPAND_ROWS) {
        tile.rows = EXPAND_ROWS;
        expand_tile(terms, tile);
        return EXPAND_ROWS;
    }
    tile.rows = 1;
    expand_tile(terms, tile);
    return 1;
}

static void expand(const struct term *terms, int rows, int cell, float *out, size_t out_stride)
{
    for (int row = 0; row < rows;) {
        const struct term *term = &terms[row];
        float *first = out + row * out_stride;
        if (cell >= term->cells)
            row += term->run;
        else if (term->dtype == DTYPE_BF16)
            row += expand_some(term,
                               (struct expand_tile){FMA_BF16, rows - row, cell, first, out_stride});
        else if (term->dtype == DTYPE_F16)
            row += expand_some(term,
                               (struct expand_tile){FMA_F16, rows - row, cell, first, out_stride});
        else
            row += expand_some(term,
                               (struct expand_tile){FMA_F32, rows - row, cell, first, out_stride});
    }
}
