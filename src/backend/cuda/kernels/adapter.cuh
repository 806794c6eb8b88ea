/* Reads single numbers of adapters, for the kernels that are not products. */
#pragma once

#include "backend/cuda/kernels/adapter.h"
#include "backend/cuda/kernels/common.cuh"

/* What a row's adapter changes in the op, or NULL. */
DEVICE const gpu_deltas *deltas_of(const seating &s, int row)
{
    const gpu_deltas *const *ops = s.seats ? s.adapters[s.seats[row]].ops : NULL;
    return ops ? ops[s.op] : NULL;
}

DEVICE const float *gain_for(const gpu_deltas *deltas, const float *models)
{
    return deltas && deltas->gain ? deltas->gain : models;
}

DEVICE const float *bias_for(const gpu_deltas *deltas, const float *models)
{
    return deltas && deltas->bias ? deltas->bias : models;
}

DEVICE float weight_get(const weight_rows &rows, int row, int column)
{
    return element_get(rows.data, rows.dtype, row * rows.stride + column);
}

/* Which of the replacements is that of a column, or -1. */
DEVICE int find_replaced(const gpu_delta &delta, int column)
{
    int low = 0;
    for (int high = delta.replaced.count; low < high;) {
        const int middle = (low + high) / 2;
        if (delta.replaced_columns[middle] < column)
            low = middle + 1;
        else
            high = middle;
    }
    return low < delta.replaced.count && delta.replaced_columns[low] == column ? low : -1;
}

/* What becomes of one number of a table, before DoRA's gain. */
DEVICE float adapt_entry(const gpu_delta &delta, int index, int column, float entry)
{
    const int replaced = find_replaced(delta, index);
    if (replaced >= 0)
        entry = weight_get(delta.replaced, replaced, column);
    if (delta.up.count == 0)
        return entry;
    float sum = 0;
    for (int i = 0; i < (int)delta.up.stride; i++)
        sum = fmaf(weight_get(delta.down, index, i), weight_get(delta.up, column, i), sum);
    return fmaf(delta.scale, sum, entry);
}
