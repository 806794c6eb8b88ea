/* The argument of the kernels around a bank of experts. */
#pragma once

#include "backend/cuda/kernels/adapter.h"

enum {
    SORT_THREADS = MAX_EXPERTS,
    SORT_RUNS = 16,
    MOVE_THREADS = 256,
};

struct routing_args {
    struct routing routing;
    const float *bias;
    struct seating seating; /* for that bias */
    struct view x, routes, out;
    struct gpu_dispatch dispatch;
    const int32_t *seats; /* of the tokens' adapters, or NULL */
};
