/* The right-hand side of every product, be it weights, keys or values, is stored in cells of 16
 * inputs by 16 columns. A kernel broadcasts one input and multiplies along the columns, so each
 * output is a single chain of fused multiply-adds, however many rows are computed with it.
 *
 *     float32, float16    [16 inputs][16 columns]
 *     bfloat16            [8 pairs of inputs][16 columns][2], as vdpbf16ps takes them
 *     FP8                 [16 inputs][16 columns]
 */
#pragma once

#include "base/coding.h"

enum {
    CELL = 16,
    PANEL = 2 * CELL, /* columns that one product computes */
    LINE = 64,        /* bytes in a cache line */
    PAGE = 4096,
};

static inline size_t cell_bytes(enum dtype dtype)
{
    return dtype_size(dtype) * CELL * CELL;
}

static inline int cell_index(enum dtype dtype, int input, int column)
{
    return dtype == DTYPE_BF16 ? (input & ~1) * CELL + 2 * column + (input & 1)
                               : input * CELL + column;
}

static inline float cell_get(const void *cell, enum dtype dtype, int input, int column)
{
    int index = cell_index(dtype, input, column);
    if (dtype == DTYPE_F32)
        return ((const float *)cell)[index];
    uint16_t bits = ((const uint16_t *)cell)[index];
    return dtype == DTYPE_BF16 ? float_from_bf16(bits) : float_from_f16(bits);
}

static inline void cell_set(void *cell, enum dtype dtype, int input, int column, float value)
{
    int index = cell_index(dtype, input, column);
    if (dtype == DTYPE_F32)
        ((float *)cell)[index] = value;
    else
        ((uint16_t *)cell)[index] =
            dtype == DTYPE_BF16 ? float_to_bf16(value) : float_to_f16(value);
}
