/* The arguments of the kernels that add adapters' shares to the bare sums of a product. */
#pragma once

#include "backend/cuda/kernels/adapter.h"

enum {
    /* The most rows in a group: among few rows, and among many. Kernels' names end with these. */
    TILE_ROWS = 8,
    GROUP_ROWS = 32,
    GATHER_THREADS = 1024,

    SHRINK_WARPS = 16, /* which divide the inputs, so their number decides bits */
    SHRINK_THREADS = SHRINK_WARPS * WARP,
    SHRINK_ROW_FLOATS = SHRINK_WARPS * TILE_WEIGHT_ROWS, /* of shared memory */

    /* A block finishes two sides of a tile: a gate and its factor, or else neighbouring columns. */
    EXPAND_THREADS = 256,
    EXPAND_SIDE = 128,
    EXPAND_ROW_FLOATS = 2 * EXPAND_SIDE + 4, /* of shared memory, after the tasks */
    EXPAND_TASKS = 32,                       /* that a block looks up together */
};

/* That fit a multiprocessor. */
#define EXPAND_BLOCKS(group_rows) ((group_rows) == TILE_ROWS ? 3 : 2)

/* Rows of one adapter, and of one expert, wherever they lie. No bit depends on how they are
 * grouped.
 */
struct row_group {
    const struct gpu_deltas *const *ops; /* the adapter's, or NULL for none */
    int32_t expert, count;
    int32_t total; /* in the first of a list: how many it has */
    int32_t rows[GROUP_ROWS];
};

/* EXPAND_SIDE columns of one part. */
struct expand_side {
    int part, first;
    int count; /* of those that there are; it may be negative */

    /* These start at the first column, and may be NULL. */
    const char *up;
    const float *gain, *bias;

    enum dtype type;
    int rank, thin_at;
};

/* One tile of one group, as a block keeps it in shared memory. */
struct expand_task {
    struct expand_side sides[2];
    int member, count;
    int32_t rows[GROUP_ROWS];
};

/* Makes groups where the host cannot. It takes one block. */
struct gather_args {
    struct seating seating;
    const int32_t *experts; /* of each row, or NULL */
    int rows, group_rows;
    struct row_group *groups;
};

/* Blocks are [some that share all tiles of all groups][heads]. */
struct adapting_args {
    struct gpu_matrix matrix;
    int op;
    const struct row_group *groups;
    bool is_gathered; /* the groups come from a kernel, so they must be waited for */
    int first_head;

    struct view input, sums, outputs[MAX_OP_VALUES];
    int weight_tiles;         /* the most that an adapter has */
    int tiles[MAX_OP_VALUES]; /* that each output is finished in */
    enum activation activation;

    float *thin; /* [rows][the blocks' heads][thin_width]: the inputs' scaled products with A */
    int thin_width;
};
