/* The arguments of attention's kernels, and their shapes.
 *
 * A sequence's keys are cut into spans, counted from its first token. The softmax restarts in each
 * span, and the partial results are folded in order. So it makes no difference whether one block
 * walks all the spans or they are dealt to many, nor which other queries share its rows.
 *
 * A row is one head of one token. The heads that share a KV head are consecutive rows, so even a
 * lone decoding token reads the cache once. Blocks are slim, for a few rows, or broad. */
#pragma once

#include "backend/cuda/kernels/cache.h"

enum {
    WARP_ROWS = 16, /* those of one product on the tensor cores */
    SLIM_WARPS = 4, /* in a block for WARP_ROWS rows, which share the work on each span */
    BROAD_WARPS = 8,
    COPYING_WARPS = 4, /* that a piped block has besides */
    PIPE_STAGES = 2,
    KEY_QUARTERS = 4, /* of a tile, whose weights are summed apart */

    LATENT_SIZE = 576, /* the largest that the tensor cores take, and its value */
    LATENT_VALUE_SIZE = 512,

    PLAIN_SPAN = 128, /* of the kernel without tensor cores, whose blocks are slim */

    MERGE_THREADS = 128, /* each takes one column */
    PARTIAL_EXTRA = 4,   /* floats after a partial result: its peak, its sum, and padding */
    NO_PARTIAL = -1,
};

/* The tensor cores' kernels are compiled for heads of up to 64, 128, 256 and LATENT_SIZE numbers.
 * A span is one or more tiles of keys. Changing either length changes answers' last bits. */
#define TILE_KEYS(size) ((size) <= 128 ? 128 : 64)
#define SPAN_KEYS(size) ((size) <= 128 ? 128 : 256)

/* The rows of a broad block: as many as leave registers for two sets of sums. */
#define BROAD_ROWS(size) ((size) <= 128 ? 128 : (size) <= 256 ? 64 : 32)

/* Shared memory has the queries, a tile's keys, its values unless they are latents, and its scales.
 * Warps that share rows also pass each other their weights, sums and maxima. */
#define TENSOR_SHARED_BYTES(size, rows, warps)                                                     \
    (2 * (size) * ((rows) + TILE_KEYS(size) * ((size) == LATENT_SIZE ? 1 : 2)) +                   \
     8 * TILE_KEYS(size) +                                                                         \
     ((rows) == (warps)*WARP_ROWS ? 0 : (rows) * (2 * TILE_KEYS(size) + 64) + (warps)*64))

/* On Hopper, broad blocks for the two smaller sizes are piped. Each stage has queries, keys, values
 * and scales, and the barriers follow. */
#define IS_PIPED(size) ((size) <= 128)
#define PIPED_SHARED_BYTES(size) (PIPE_STAGES * (6 * (size) + 8) * TILE_KEYS(size) + 128)

/* The plain kernel's has the queries, the totals and a span's weights. */
#define PLAIN_SHARED_BYTES(padded_size) (4 * WARP_ROWS * (2 * (padded_size) + PLAIN_SPAN))

/* What a block does for one KV head: some rows of one chunk, or of one window, over some keys. */
struct attention_task {
    int32_t table;       /* for cache_find */
    int32_t first_token; /* of the chunk, in the step */
    int32_t past;
    int32_t first_row, rows;
    int32_t first_key, end_key; /* all of which have been stored */
    int32_t partial;            /* where the chunk's first token leaves its result; or NO_PARTIAL */
};

/* A token whose keys were dealt to several tasks. Padding has a count of 0. */
struct attention_merge {
    int32_t token;
    int32_t first, stride, count; /* of its partial results */
};

struct attention_output {
    struct view view;
    int heads, size;
    float *partials; /* [partial results][heads][padded_size + PARTIAL_EXTRA] */
    int padded_size;
};

struct attention_args {
    const struct attention_task *tasks;
    const int32_t *task_count;
    const void *queries;    /* as the store rounded them */
    struct gpu_cache cache; /* from the op's first head on */
    struct attention_output out;
    int kv_heads, group;

    bool is_causal;
    int window;  /* or 0 */
    float scale; /* for powers of two */

    /* These act on scores that are not scaled yet. Each may be 0. */
    float cap;
    const float *slopes; /* [heads] */
    const float *biases; /* [heads][2 * context], by the key's distance after its query */
    int context;
};

struct merge_args {
    const struct attention_merge *merges;
    struct attention_output out;
};
