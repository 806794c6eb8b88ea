/* The arguments of the kernels that fill a matrix. A warp takes a column. */
#pragma once

#include "backend/cuda/kernels/layout.h"

enum {
    LOADING_WARPS = 8
};

/* Some columns of one sibling. */
struct loading_args {
    struct gpu_matrix matrix;
    int member, part, first, count;

    /* Either floats, which are converted or quantized; or the members of `struct codes`. */
    const void *weights;
    enum dtype type;
    int column_stride, input_stride;
    const uint8_t *zeros;
    const float *scales;
    int group, groups;

    const float *biases; /* or NULL */
    int32_t *is_refused; /* is set if a weight cannot be quantized */
};
