/* What the head's own kernels take. */
#pragma once

#include "backend/cuda/kernels/adapter.h"

enum {
    HEAD_THREADS = 256
};

struct head_measure_args {
    struct gpu_matrix matrix;
    float *gains; /* of each of its columns */
};

struct head_finish_args {
    struct view logits; /* as wide as the widest row */
    int columns;        /* of a row whose adapter leaves the head alone */
    struct seating seating;
    const float *gains; /* or NULL */
    float scale, cap;   /* the cap is 0 for none */
};
