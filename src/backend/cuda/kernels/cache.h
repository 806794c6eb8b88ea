/* How the KV cache lies on the GPU, and the arguments of the kernels that turn and store heads. */
#pragma once

#include "backend/cuda/kernels/layout.h"

enum {
    HEAD_PADDING = 16, /* heads are padded with zeros to a multiple of this many numbers */
    SCALES_BYTES = 16,
    STORE_WARPS = 4,
    WARP_QUERIES = 4, /* heads of one token that a warp takes, unless it takes one KV head */
    LANE_NUMBERS = 4, /* neighbours in a head */
    NO_SLOT = -1,
};

/* [heads][slots] entries, where a block is a run of slots. Heads come first so that a layer touches
 * few pages. An entry is a token's key; its value, unless the key is a latent; and in FP8 the
 * scales of both, times FP8_TO_HALF.
 *
 * A masked token gets the weight 0, which hides it only if its value is finite. So a head that does
 * not fit the type is stored as zeros, and marked with a NaN: in FP8 as its key's scale, otherwise
 * in its key's last dimension, which is no part of a latent's value. */
struct gpu_cache {
    char *entries;
    size_t head_bytes;
    int entry_bytes;
    int values_at, scales_at; /* within an entry */
    int head_size, padded_size;
    enum dtype type;
    bool is_fp8; /* in place of that */

    /* The step's block tables. Without them nothing is kept, and a token's slot is its row. */
    const int32_t *blocks;
    int block_size;
};

/* Heads in a float32 value, and the rotary op that they are to pass through. */
struct turned_heads {
    struct view heads;
    struct view angles; /* of width 0 for none */
    int count, size;
    bool interleaved;
};

/* Whether LANE_NUMBERS neighbours always share their fate, so that the quicker kernels will do. */
#define HEADS_ARE_ALIGNED(heads)                                                                   \
    ((heads).size % LANE_NUMBERS == 0 && (heads).angles.width % (2 * LANE_NUMBERS) == 0 &&         \
     !(heads).interleaved)

struct rotary_args {
    struct turned_heads from;
    struct view to; /* float32 */
};

struct store_args {
    struct turned_heads queries, keys, values; /* a latent's values have a count and a size of 0 */
    const int32_t *slots;                      /* of each row; padding has NO_SLOT */

    struct gpu_cache cache;       /* from the op's first head on */
    float key_scale, value_scale; /* the checkpoint's, or 0 */

    void *rounded; /* gets the queries: [rows][heads][padded_size] */
    enum dtype rounded_type;
};
