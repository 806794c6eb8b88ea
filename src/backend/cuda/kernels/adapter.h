/* How an adapter lies on the GPU, and how a kernel finds a row's. */
#pragma once

#include "backend/cuda/kernels/layout.h"
#include "backend/weight_rows.h"

enum {
    /* Rows of weights are padded to multiples of these, which a warp loads at once. */
    INPUT_UNIT = 32,
    RANK_UNIT = 4,

    TILE_WEIGHT_ROWS = 16,
    DORA_THREADS = 256,
};

/* A change (plan/adapt.h) to one weight. A linear's rows take its inputs in its matrix's order. */
struct gpu_delta {
    int columns; /* 0 means no change */
    float scale;

    /* A, as [rank][inputs] or, for a table, as [rows][rank]. A slice of a matrix has no rows here
     * if it can use the products of the slice before it. */
    struct weight_rows down;
    struct weight_rows up; /* B, as [outputs][rank] */

    struct weight_rows replaced;
    int32_t *replaced_columns; /* rising */

    /* For each output, padded to a multiple of four; or NULL. The bias is in place of the model's.
     */
    float *gain, *bias;
};

struct gpu_deltas {
    struct gpu_delta parts[MAX_OP_VALUES];

    /* In place of those of a norm, a routing, or a head with unit rows; or NULL. */
    float *gain, *bias;
};

struct gpu_adapter {
    const struct gpu_deltas *const *ops; /* for each op and then the head; NULL if it stays */
    int vocab_size;
};

/* The adapters of an op's rows. A kernel may read all this before `grid_wait`, but for the seats of
 * experts' rows. */
struct seating {
    const int32_t *seats;               /* of each row; NULL if no adapter plays a part */
    const struct gpu_adapter *adapters; /* of each seat; the first has no ops */
    int op;
};

/* A warp takes an output. */
struct dora_args {
    struct gpu_matrix matrix; /* of a table, all of it */
    int member, part, outputs;
    bool is_table;
    struct gpu_delta delta; /* with A, whichever slice owns it; its gains are the magnitudes */
};
