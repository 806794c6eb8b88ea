/* The arguments of the matrix products. */
#pragma once

#include "backend/cuda/kernels/layout.h"

enum {
    PRODUCT_WARPS = 8, /* the most that multiply in a block */
    COPYING_WARPS = 4, /* and the most that copy for them */

    /* Such a block has the most of both, since a group of four gives registers to the others. */
    WIDEST_WARP_ROWS = 256,
    OUTBOX_BYTES = WIDEST_WARP_ROWS * 2 * SLAB, /* it has one if its matrix is gated */

    MAX_STAGES = 16,
    SLAB_ROW_BYTES = 2 * SLAB,

    FLOAT_TILE_ROWS = 32,
    FLOAT_TILE_PANELS = 4,
    FLOAT_THREADS = 2 * FLOAT_TILE_ROWS * FLOAT_TILE_PANELS,
    FLOAT_STRIDE = SLAB + 1,

    PACK_THREADS = 256,
};

/* How a block is laid over a product. None of this changes a bit. */
struct tiling {
    int panel_warps, row_warps;
    int stages, stage_slabs; /* in shared memory */
    int copying_warps;       /* no more than the stages */
};

struct product_args {
    struct gpu_matrix matrix;
    struct view input, outputs[MAX_OP_VALUES];
    enum activation activation;
    bool is_bare, by_heads;
    const int32_t *chosen, *first_rows; /* of experts; otherwise NULL */
    struct tiling tiling;
};

/* Gives a float32 value the type and the order of a matrix's inputs. */
struct pack_args {
    struct view from, to;
    int inputs, padded;     /* of each head, or of the whole */
    const int32_t *order;   /* as the matrix has it */
    const int32_t *experts; /* of each row, or NULL */
};
