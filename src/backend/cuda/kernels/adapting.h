/* The arguments of the kernels that add adapters' shares to the bare sums of a product. */
#pragma once

#include "backend/cuda/kernels/adapter.h"

enum {
    GROUP_ROWS = 32,
    GATHER_THREADS = 1024,

    SHRINK_WARPS = 16, /* which divide the inputs, so their number decides bits */
    SHRINK_THREADS = SHRINK_WARPS * WARP,
    SHRINK_SHARED_FLOATS = SHRINK_WARPS * GROUP_ROWS * TILE_WEIGHT_ROWS,

    /* A block finishes two sides of a tile: a gate and its factor, or else neighbouring columns. */
    EXPAND_THREADS = 256,
    EXPAND_BLOCKS = 2, /* that fit a multiprocessor */
    EXPAND_SIDE = 128,
    EXPAND_STRIDE = 2 * EXPAND_SIDE + 4,
    EXPAND_SHARED_FLOATS = GROUP_ROWS * EXPAND_STRIDE,
};

/* Rows of one adapter, and of one expert, wherever they lie. No bit depends on how they are grouped.
 */
struct row_group {
    const struct gpu_deltas *const *ops; /* the adapter's, or NULL for none */
    int32_t expert;
    int32_t count; /* once it is 0, it is in all later groups too */
    int32_t rows[GROUP_ROWS];
};

/* Makes groups where the host cannot. One block fills `rows` of them. */
struct gather_args {
    struct seating seating;
    const int32_t *experts; /* of each row, or NULL */
    int rows;
    struct row_group *groups;
};

/* Blocks are [tiles][some that share the groups][heads]. */
struct adapting_args {
    struct gpu_matrix matrix;
    int op;
    const struct row_group *groups;
    int group_count;
    bool is_gathered; /* the groups come from a kernel, so they must be waited for */
    int first_head;

    struct view input, sums, outputs[MAX_OP_VALUES];
    int tiles[MAX_OP_VALUES]; /* that each output is finished in */
    enum activation activation;

    float *thin; /* [rows][the blocks' heads][thin_width]: the inputs' scaled products with A */
    int thin_width;
};
