/* The form in which back ends hold most of an adapter. A GPU's kernels include this too. */
#pragma once

#include "base/dtype.h"

/* Weights as plain rows, each padded with zeros to `stride` values. */
struct weight_rows {
    enum dtype dtype;
    int count;
    size_t stride;
    char *data;
    int thin_at; /* of their products, among those that one input has in an op */
};

static inline char *weight_row(const struct weight_rows *rows, int index)
{
    return rows->data + index * rows->stride * dtype_size(rows->dtype);
}
