/* The elements of a PyTorch tensor, which lie in its file as they lay in memory: a transposed or
 * sliced tensor is saved as a view of the whole. */
#pragma once

#include "checkpoint/tensor.h"

struct torch_view {
    int64_t strides[MAX_TENSOR_RANK]; /* in elements; 0 along an extent of 1 */
    bool big_endian;
};

/* Reads elements [first, first + count), in row-major order and the tensor's own type. Any thread
 * may call. Errors begin with the path. */
bool torch_view_read(const struct tensor *tensor, size_t first, size_t count, void *to,
                     struct error *error);

/* If a matrix lies in its file column by column, gives its transpose, whose rows are quick to read.
 */
bool torch_view_transpose(const struct tensor *matrix, struct tensor *transpose);
