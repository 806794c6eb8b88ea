/* What the kernel that packs and unpacks ranks' shares takes. */
#pragma once

#include "backend/cuda/kernels/layout.h"

enum {
    EXCHANGE_THREADS = 256,
    MOST_SHARES = 64,
};

struct exchange_share {
    int first, count; /* its columns in `to` */
};

/* Copies some shares of each row, which are float32 and lie `spacing` floats apart. */
struct exchange_args {
    struct view to;
    const float *from;
    size_t stride, spacing;
    struct exchange_share shares[MOST_SHARES];
};
