/* The arguments of the kernels that make a row from a few others. */
#pragma once

#include "backend/cuda/kernels/adapter.h"
#include "checkpoint/pooling_mode.h"

enum {
    ROW_THREADS = 256,
    NORM_THREADS = 1024, /* at most */
    RAGGED_NORM_THREADS = 512,
    NORM_FOURS = 4,                    /* of a thread's columns */
    WARP_NORM = 4 * NORM_FOURS * WARP, /* the longest run that a warp takes */
};

/* Blocks are [rows][runs of 4 * ROW_THREADS columns]. */
struct rows_args {
    enum op_kind kind;
    struct gpu_step step;
    struct view x, y, out;
    enum activation activation;
    float factor;
    int heads; /* of OP_CONCATENATE */

    /* Of OP_ANGLES, whose gain is the factor. */
    const float *frequencies;
    int spatial[2];

    struct regrouping regrouping;
    enum row_space x_rows, out_rows;
    int chunks;
};

/* Blocks are [rows][runs of ROW_THREADS columns]. */
struct lookup_args {
    enum op_kind kind;
    struct gpu_step step;
    struct gpu_matrix table;
    struct columns own; /* the rows of the whole table that it holds */
    bool takes_given;
    bool takes_added; /* the tokens that adapters add */
    struct seating seating;
    struct view out;
};

/* Blocks are [rows][the runs of `size` columns, or sets of those that warps take]. */
struct norm_args {
    struct view x, y, out, sum; /* y and sum have no data unless an addition is fused */
    const float *gain, *bias;
    struct seating seating;
    int size;
    float eps, factor;
    bool centered;
};

/* Blocks are [chunks][runs of ROW_THREADS columns][modes]. */
struct pool_args {
    struct gpu_step step;
    struct view x, out;
    float *totals; /* [slots][out's width] */
    enum pooling_mode modes[POOLING_MODES];
};
