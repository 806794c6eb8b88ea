/* The shapes of attention on the tensor cores, and the copying of its operands to shared memory.
 *
 * There, queries, keys and values lie as [size / SLAB][rows][SLAB] 16-bit numbers, with each row's
 * eight pieces of 16 bytes swizzled by its number. What the task or the head lacks is zero. */
#pragma once

#include "backend/cuda/kernels/attention.cuh"

enum {
    PIECE_BYTES = 16,
    SLAB_PIECES = 8,
    SLAB_BYTES = SLAB_PIECES * PIECE_BYTES,
    SLAB_STEPS = SLAB / 16, /* of a product */
    COPIED_ROWS = WARP / SLAB_PIECES, /* by a warp at a time */
};

/* Each WARP_ROWS rows belong to PARTS warps, which divide a tile's keys to score them, and then the
 * values' columns to mix them. An FP8 cache's codes are widened to bfloat16. */
template <enum dtype TYPE_, bool IS_FP8_, int SIZE_, bool IS_BROAD> struct attention_shape {
    static constexpr enum dtype TYPE = TYPE_;
    static constexpr bool IS_FP8 = IS_FP8_, IS_LATENT = SIZE_ == LATENT_SIZE;
    static constexpr int SIZE = SIZE_, VALUE_SIZE = IS_LATENT ? LATENT_VALUE_SIZE : SIZE;
    static constexpr int KEYS = TILE_KEYS(SIZE), SPAN = SPAN_KEYS(SIZE);
    static constexpr int ROWS = IS_BROAD ? BROAD_ROWS(SIZE) : WARP_ROWS;
    static constexpr int WARPS = IS_BROAD ? BROAD_WARPS : SLIM_WARPS;
    static constexpr int PARTS = WARPS * WARP_ROWS / ROWS;
    static constexpr int PART_KEYS = KEYS / PARTS, PART_COLUMNS = VALUE_SIZE / PARTS;
    static constexpr bool IN_GROUPS = HOPPER && PARTS == 1; /* four warps multiply together */

    /* A warp copies RUNS runs of keys, whose slots are consecutive. */
    static constexpr int RUN_KEYS = MIN_OF(KEYS / WARPS, 16), RUNS = KEYS / WARPS / RUN_KEYS;

    /* In shared memory. */
    static constexpr int KEYS_AT = 2 * SIZE * ROWS;
    static constexpr int VALUES_AT = KEYS_AT + (IS_LATENT ? 0 : 2 * SIZE * KEYS);
    static constexpr int SCALES_AT = VALUES_AT + 2 * SIZE * KEYS;
    static constexpr int WEIGHTS_AT = SCALES_AT + 8 * KEYS;
    static constexpr int SUMS_AT = WEIGHTS_AT + 2 * ROWS * KEYS;
    static constexpr int MAXIMA_AT = SUMS_AT + 64 * ROWS;
    static_assert((PARTS == 1 ? WEIGHTS_AT : MAXIMA_AT + 64 * WARPS) ==
                      TENSOR_SHARED_BYTES(SIZE, ROWS, WARPS),
                  "the host reserves as much");
};

DEVICE int lane_index()
{
    return threadIdx.x % WARP;
}

DEVICE int warp_index()
{
    return threadIdx.x / WARP;
}

template <int ROWS> DEVICE char *shared_piece(int at, unsigned row, unsigned piece)
{
    return shared_memory() + at + (piece / SLAB_PIECES * ROWS + row) * SLAB_BYTES +
           (piece ^ row) % SLAB_PIECES * PIECE_BYTES;
}

template <class S>
DEVICE void copy_queries(const attention_args &args, const attention_task &task, int kv_head)
{
    UNROLL
    for (int first = 0; first < S::ROWS; first += S::WARPS * COPIED_ROWS) {
        const int row = first + threadIdx.x / SLAB_PIECES;
        char *to = shared_piece<S::ROWS>(0, row, threadIdx.x % SLAB_PIECES);
        const uint16_t *query = (const uint16_t *)args.queries +
                                query_start(args, task, find_row(args, task, kv_head, row));
        UNROLL
        for (int slab = 0; slab < S::SIZE / SLAB; slab++) {
            const int piece = slab * SLAB_PIECES + threadIdx.x % SLAB_PIECES;
            copy_async(to + slab * S::ROWS * SLAB_BYTES, query + 8 * piece,
                       row < task.rows && 8 * piece < args.cache.padded_size);
        }
    }
}

/* The KEYS keys from `first_key` on, and where the runs that this warp copies start. */
template <class S> struct key_tile {
    int first_key;
    cache_place places[S::RUNS];
};

template <class S> DEVICE int run_start(int run)
{
    return (warp_index() * S::RUNS + run) * S::RUN_KEYS;
}

/* The block table has nothing for a run outside the task. */
template <class S>
DEVICE key_tile<S> find_tile(const gpu_cache &cache, const attention_task &task, int first_key)
{
    key_tile<S> tile = {first_key, {}};
    UNROLL
    for (int run = 0; run < S::RUNS; run++) {
        const int key = first_key + run_start<S>(run);
        if (key < task.end_key && key + S::RUN_KEYS > task.first_key)
            tile.places[run] = cache_find(cache, task.table, key);
    }
    return tile;
}

/* Brings a tile to the L2 cache, which is safe even while an earlier kernel writes it. */
template <class S>
DEVICE void prefetch_tile(const gpu_cache &cache, const attention_task &task, int kv_head,
                          const key_tile<S> &tile)
{
#if HOPPER
    UNROLL
    for (int run = 0; run < S::RUNS; run++) {
        const int key = tile.first_key + run_start<S>(run);
        if (lane_index() == 0 && task_has(task, key))
            prefetch_bulk(cache_entry(cache, kv_head, cache_slot(cache, tile.places[run])),
                          MIN_OF(task.end_key - key, S::RUN_KEYS) * cache.entry_bytes);
    }
#endif
}

enum tile_half {
    TILE_OF_KEYS,
    TILE_OF_VALUES,
};

/* Starts the copies, as one group. A piece of codes lands on the first of the two that it becomes.
 */
template <class S, tile_half HALF>
DEVICE void copy_tile(const gpu_cache &cache, const attention_task &task, int kv_head,
                      const key_tile<S> &tile)
{
    constexpr int AT = HALF == TILE_OF_KEYS ? S::KEYS_AT : S::VALUES_AT;
    constexpr int GROWTH = S::IS_FP8 ? 2 : 1, PIECES = S::SIZE / 8 / GROWTH;
    UNROLL_BY(S::SIZE <= 128 ? 8 : 1)
    for (int i = 0; i < S::RUNS * S::RUN_KEYS; i += COPIED_ROWS) {
        const int run = S::RUNS == 1 ? 0 : i / S::RUN_KEYS;
        const int within = i % S::RUN_KEYS + lane_index() / SLAB_PIECES;
        const int row = run_start<S>(run) + within;
        const char *from = cache_entry(cache, kv_head, cache_slot(cache, tile.places[run]) + within) +
                           (HALF == TILE_OF_KEYS ? 0 : cache.values_at);
        char *to = shared_piece<S::KEYS>(AT, row, lane_index() % SLAB_PIECES * GROWTH);
        const bool is_there = task_has(task, tile.first_key + row);
        UNROLL
        for (int first = 0; first < PIECES; first += SLAB_PIECES) {
            const int piece = first + lane_index() % SLAB_PIECES;
            if (piece < PIECES)
                copy_async(to + first / SLAB_PIECES * GROWTH * S::KEYS * SLAB_BYTES,
                           from + piece * PIECE_BYTES,
                           is_there && piece * GROWTH * 8 < cache.padded_size);
        }
    }
    copy_commit();
}

/* Two codes, in the high bytes of a word's halves, as bfloat16s over FP8_TO_HALF. Moved into place,
 * their exponents lack the difference of the two types' biases. */
DEVICE uint32_t widen_code_pair(uint32_t codes)
{
    const uint32_t tiny = (codes & 0x80008000) | (codes >> 4 & 0x07f007f0);
    const float low = __uint_as_float(tiny << 16) * 0x1p112f;
    const float high = __uint_as_float(tiny & 0xffff0000) * 0x1p112f;
    return __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
}

DEVICE uint4 widen_codes(uint32_t low, uint32_t high)
{
    return make_uint4(widen_code_pair(__byte_perm(low, 0, 0x1404)),
                      widen_code_pair(__byte_perm(low, 0, 0x3424)),
                      widen_code_pair(__byte_perm(high, 0, 0x1404)),
                      widen_code_pair(__byte_perm(high, 0, 0x3424)));
}

/* Each thread widens the codes that it has copied itself, so no barrier comes between. */
template <class S, tile_half HALF> DEVICE void widen_tile()
{
    constexpr int AT = HALF == TILE_OF_KEYS ? S::KEYS_AT : S::VALUES_AT, PIECES = S::SIZE / 16;
    UNROLL
    for (int i = 0; i < S::RUNS * S::RUN_KEYS; i += COPIED_ROWS) {
        const int row = run_start<S>(0) + i + lane_index() / SLAB_PIECES;
        NO_UNROLL
        for (int piece = lane_index() % SLAB_PIECES; piece < PIECES; piece += SLAB_PIECES) {
            uint4 *first = (uint4 *)shared_piece<S::KEYS>(AT, row, 2 * piece);
            const uint4 codes = *first;
            *first = widen_codes(codes.x, codes.y);
            *(uint4 *)shared_piece<S::KEYS>(AT, row, 2 * piece + 1) = widen_codes(codes.z, codes.w);
        }
    }
}

/* Widens a tile's keys, and fetches its scales meanwhile. */
template <class S>
DEVICE void widen_keys(const gpu_cache &cache, const attention_task &task, int kv_head,
                       const key_tile<S> &tile)
{
    const int lane = lane_index(), row = run_start<S>(0) + lane;
    const int slot = lane < S::RUN_KEYS ? cache_slot(cache, tile.places[0]) : cache_slot(cache, tile.places[S::RUNS - 1]);
    const bool has_row = lane < S::RUNS * S::RUN_KEYS;
    float2 scales = make_float2(0, 0);
    if (has_row && task_has(task, tile.first_key + row))
        scales = *cache_scales(cache, cache_entry(cache, kv_head, slot + lane % S::RUN_KEYS));
    widen_tile<S, TILE_OF_KEYS>();
    if (has_row)
        ((float2 *)(shared_memory() + S::SCALES_AT))[row] = scales;
}

/* After this, all threads and the tensor cores see what each has copied or widened. */
template <class S> DEVICE void publish_tile()
{
#if HOPPER
    if (S::IN_GROUPS)
        group_publish();
#endif
    __syncthreads();
}
