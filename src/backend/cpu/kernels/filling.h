/* Makes cells, from a patch of a value or from other cells, for one tier. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector.h"

/* Interleaving the two halves of a list rotates each index's bits by one place. Four rounds of that
 * swap the row's four bits with the column's. */
INLINE void transpose(float square[CELL * CELL])
{
    enum {
        VECTORS = CELL * CELL_VECTORS
    };
    const bit_vector low = lane_numbers() / 2 + lane_numbers() % 2 * LANES;

    vector list[VECTORS];
    memcpy(list, square, sizeof list);
    UNROLL
    for (int round = 0; round < 4; round++) {
        vector next[VECTORS];
        UNROLL
        for (int i = 0; i < VECTORS / 2; i++) {
            next[2 * i] = vector_shuffle(list[i], list[VECTORS / 2 + i], low);
            next[2 * i + 1] = vector_shuffle(list[i], list[VECTORS / 2 + i], low + LANES / 2);
        }
        memcpy(list, next, sizeof list);
    }
    memcpy(square, list, sizeof list);
}

static void fill_cell(char *cell, enum dtype dtype, const struct patch *patch)
{
    _Alignas(LINE) float square[CELL * CELL];
    if (patch->rows < CELL || patch->width < CELL)
        memset(square, 0, sizeof square);
    for (int row = 0; row < patch->rows; row++) {
        const float *from = patch->first + row * patch->stride;
        if (patch->width == CELL)
            memcpy(square + row * CELL, from, CELL * sizeof *from);
        else
            memcpy(square + row * CELL, from, patch->width * sizeof *from);
    }
    if (patch->rows_are_columns)
        transpose(square);

    if (dtype == DTYPE_F32) {
        memcpy(cell, square, sizeof square);
        return;
    }
    for (int pair = 0; pair < CELL / 2; pair++) {
        for (int i = 0; i < CELL; i += LANES) {
            const vector even = vector_round_to_bf16(vector_load(square + 2 * pair * CELL + i));
            const vector odd =
                vector_round_to_bf16(vector_load(square + (2 * pair + 1) * CELL + i));
            vector_store((float *)cell + pair * CELL + i,
                         (vector)((bit_vector)odd | (bit_vector)even >> 16));
        }
    }
}

static void widen(char *to, const char *cells, int count)
{
    for (int pair = 0; pair < count * CELL / 2; pair++, cells += 2 * CELL) {
        UNROLL
        for (int i = 0; i < CELL; i += LANES) {
            const bit_vector even = (bit_vector)vector_load_fp8(cells, i);
            const bit_vector odd = (bit_vector)vector_load_fp8(cells + CELL, i);
            vector_store((float *)to + pair * CELL + i, (vector)(odd | even >> 16));
        }
    }
}

static void narrow(uint16_t *restrict to, const float *restrict from, int count, enum dtype dtype)
{
    for (int i = 0; dtype == DTYPE_BF16 && i < count; i++)
        to[i] = float_to_bf16(from[i]);
    for (int i = 0; dtype == DTYPE_F16 && i < count; i++)
        to[i] = float_to_f16(from[i]);
}
