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
    SLAB_STEPS = SLAB / 16,           /* of a product */
    COPIED_ROWS = WARP / SLAB_PIECES, /* by a warp at a time */
};

/* Each WARP_ROWS rows belong to a team of PARTS warps, which divide a tile's keys to score them,
 * and then the values' columns to mix them. An FP8 cache's codes are widened to bfloat16. */
template <enum dtype TYPE_, bool IS_FP8_, int SIZE_, bool IS_BROAD> struct attention_shape {
    static constexpr enum dtype TYPE = TYPE_;
    static constexpr bool IS_FP8 = IS_FP8_, IS_LATENT = SIZE_ == LATENT_SIZE;
    static constexpr int SIZE = SIZE_, VALUE_SIZE = IS_LATENT ? LATENT_VALUE_SIZE : SIZE;
    static constexpr int KEYS = TILE_KEYS(SIZE), SPAN = SPAN_KEYS(SIZE);
    static constexpr int ROWS = IS_BROAD ? BROAD_ROWS(SIZE) : WARP_ROWS;
    static constexpr int WARPS = IS_BROAD ? BROAD_WARPS : SLIM_WARPS; /* that compute */
    static constexpr int PARTS = WARPS * WARP_ROWS / ROWS;
    static constexpr int PART_KEYS = KEYS / PARTS, PART_COLUMNS = VALUE_SIZE / PARTS;

    /* The first COPIERS warps copy. Unless the block is piped, they are the ones that compute. */
    static constexpr bool PIPED = HOPPER && IS_BROAD && IS_PIPED(SIZE);
    static constexpr int COPIERS = PIPED ? COPYING_WARPS : WARPS;
    static constexpr int FIRST_WARP = PIPED ? COPYING_WARPS : 0;
    static constexpr int THREADS = (FIRST_WARP + WARPS) * WARP;

    /* Each copies RUNS runs of keys, whose slots are consecutive. */
    static constexpr int RUN_KEYS = MIN_OF(KEYS / COPIERS, 16), RUNS = KEYS / COPIERS / RUN_KEYS;

    static constexpr int QUERY_BYTES = 2 * SIZE * ROWS, TILE_BYTES = 2 * SIZE * KEYS;
};

/* With large heads, registers are too few to keep all that follows from this across the loops. */
template <class S> DEVICE unsigned thread_index()
{
    return S::SIZE > 128 ? fresh_thread_index() : threadIdx.x;
}

template <class S> DEVICE unsigned lane_index()
{
    return thread_index<S>() % WARP;
}

template <class S> DEVICE unsigned warp_index()
{
    return thread_index<S>() / WARP;
}

/* In bytes, among operands of ROWS rows. */
template <int ROWS> DEVICE unsigned piece_offset(unsigned row, unsigned piece)
{
    return (piece / SLAB_PIECES * ROWS + row) * SLAB_BYTES +
           (piece ^ row) % SLAB_PIECES * PIECE_BYTES;
}

template <class S>
DEVICE void copy_queries(const attention_args &args, const attention_task &task, int kv_head,
                         char *queries)
{
    NO_UNROLL
    for (int first = 0; first < S::ROWS; first += S::COPIERS * COPIED_ROWS) {
        const int row = first + thread_index<S>() / SLAB_PIECES;
        char *to = queries + piece_offset<S::ROWS>(row, thread_index<S>() % SLAB_PIECES);
        const uint16_t *query = (const uint16_t *)args.queries +
                                query_start(args, task, find_row(args, task, kv_head, row));
        UNROLL
        for (int slab = 0; slab < S::SIZE / SLAB; slab++) {
            const int piece = slab * SLAB_PIECES + thread_index<S>() % SLAB_PIECES;
            copy_async(to + slab * S::ROWS * SLAB_BYTES, query + 8 * piece,
                       row < task.rows && 8 * piece < args.cache.padded_size);
        }
    }
}

/* The KEYS keys of a head from `first_key` on, and where the runs that this warp copies start. */
template <class S> struct key_tile {
    int kv_head, first_key;
    cache_place places[S::RUNS];
};

template <class S> DEVICE int run_start(int run)
{
    return (warp_index<S>() * S::RUNS + run) * S::RUN_KEYS;
}

template <class S> DEVICE int first_tile_of(const attention_task &task)
{
    return (unsigned)task.first_key / S::KEYS * S::KEYS;
}

/* The block table has nothing for a run outside the task. */
template <class S>
DEVICE key_tile<S> find_tile(const gpu_cache &cache, const attention_task &task, int kv_head,
                             int first_key)
{
    key_tile<S> tile = {kv_head, first_key, {}};
    UNROLL
    for (int run = 0; run < S::RUNS; run++) {
        const int key = first_key + run_start<S>(run);
        if (key < task.end_key && key + S::RUN_KEYS > task.first_key)
            tile.places[run] = cache_find(cache, task.table, key);
    }
    return tile;
}

template <class S>
DEVICE char *run_entries(const gpu_cache &cache, const key_tile<S> &tile, int run)
{
    return cache_entry(cache, tile.kv_head, cache_slot(cache, tile.places[run]));
}

/* Brings a tile to the L2 cache, which is safe even while an earlier kernel writes it. */
template <class S>
DEVICE void prefetch_tile(const gpu_cache &cache, const attention_task &task,
                          const key_tile<S> &tile)
{
#if HOPPER
    UNROLL
    for (int run = 0; run < S::RUNS; run++) {
        const int key = tile.first_key + run_start<S>(run);
        if (lane_index<S>() == 0 && task_has(task, key))
            prefetch_bulk(run_entries(cache, tile, run),
                          MIN_OF(task.end_key - key, S::RUN_KEYS) * cache.entry_bytes);
    }
#endif
}

/* Of the two pieces that one of codes becomes, the one that it lands on. Neighbouring lanes then
 * meet in no bank. */
DEVICE unsigned landing_piece(unsigned piece)
{
    return 2 * piece + piece / 4 % 2;
}

/* Starts to copy what lies `at` bytes into each entry. */
template <class S>
DEVICE void copy_tile(const gpu_cache &cache, const attention_task &task, const key_tile<S> &tile,
                      int at, char *operands)
{
    constexpr int GROWTH = S::IS_FP8 ? 2 : 1, PIECES = S::SIZE / 8 / GROWTH;
    const int own_row = lane_index<S>() / SLAB_PIECES, own_piece = lane_index<S>() % SLAB_PIECES;
    UNROLL
    for (int run = 0; run < S::RUNS; run++) {
        const char *from = run_entries(cache, tile, run) +
                           (own_row * cache.entry_bytes + at + own_piece * PIECE_BYTES);
        UNROLL_BY(S::SIZE <= 128 ? 4 : 1)
        for (int i = 0; i < S::RUN_KEYS;
             i += COPIED_ROWS, from += COPIED_ROWS * cache.entry_bytes) {
            const int row = run_start<S>(run) + i + own_row;
            const bool is_there = task_has(task, tile.first_key + row);
            char *to = operands +
                       piece_offset<S::KEYS>(row, S::IS_FP8 ? landing_piece(own_piece) : own_piece);
            UNROLL
            for (int first = 0; first < PIECES; first += SLAB_PIECES) {
                if (first + own_piece < PIECES)
                    copy_async(to + first / SLAB_PIECES * GROWTH * S::KEYS * SLAB_BYTES,
                               from + first * PIECE_BYTES,
                               is_there && (first + own_piece) * GROWTH * 8 < cache.padded_size);
            }
        }
    }
}

/* Two of four codes, as bfloat16s over FP8_TO_HALF. Moved into place, their exponents lack the
 * difference of the two types' biases. */
DEVICE uint32_t widen_code_pair(uint32_t four, int first)
{
    const uint32_t codes = __byte_perm(four, 0, first ? 0x3424 : 0x1404);
    const uint32_t two_to_112 = (127 + 112) << 7;
    return multiply_bf16_pairs((codes & 0x80008000) | (codes >> 4 & 0x07f007f0),
                               two_to_112 << 16 | two_to_112);
}

DEVICE uint4 widen_codes(uint32_t low, uint32_t high)
{
    return make_uint4(widen_code_pair(low, 0), widen_code_pair(low, 2), widen_code_pair(high, 0),
                      widen_code_pair(high, 2));
}

/* Each thread widens the codes that it has copied itself, so no barrier comes between. */
template <class S> DEVICE void widen_tile(char *operands)
{
    constexpr int ROWS = S::PIPED ? 2 : S::RUN_KEYS / COPIED_ROWS; /* that a lane takes at once */
    UNROLL_BY(S::PIPED ? 1 : 2)
    for (int done = 0; done < S::RUNS * S::RUN_KEYS; done += ROWS * COPIED_ROWS) {
        const unsigned first_row = run_start<S>(0) + done + lane_index<S>() / SLAB_PIECES;
        NO_UNROLL
        for (unsigned piece = lane_index<S>() % SLAB_PIECES; piece < S::SIZE / 16;
             piece += SLAB_PIECES) {
            const unsigned landing = landing_piece(piece);
            unsigned offsets[ROWS];
            uint4 codes[ROWS];
            UNROLL
            for (int i = 0; i < ROWS; i++) {
                offsets[i] = piece_offset<S::KEYS>(first_row + i * COPIED_ROWS, landing);
                codes[i] = *(const uint4 *)(operands + offsets[i]);
            }
            UNROLL
            for (int i = 0; i < ROWS; i++) {
                const uint4 c = codes[i];
                const uint4 own = landing % 2 ? make_uint4(c.z, c.w, c.x, c.y) : c;
                *(uint4 *)(operands + offsets[i]) = widen_codes(own.x, own.y);
                *(uint4 *)(operands + (offsets[i] ^ PIECE_BYTES)) = widen_codes(own.z, own.w);
            }
        }
    }
}

/* Widens a tile's keys, and fetches its scales meanwhile. */
template <class S>
DEVICE void widen_keys(const gpu_cache &cache, const attention_task &task, const key_tile<S> &tile,
                       char *keys, float2 *scales)
{
    const int lane = lane_index<S>(), row = run_start<S>(0) + lane;
    char *first = run_entries(cache, tile, 0), *last = run_entries(cache, tile, S::RUNS - 1);
    char *entry = (lane < S::RUN_KEYS ? first : last) + lane % S::RUN_KEYS * cache.entry_bytes;
    const bool has_row = lane < S::RUNS * S::RUN_KEYS;
    float2 own = make_float2(0, 0);
    if (has_row && task_has(task, tile.first_key + row))
        own = *cache_scales(cache, entry);
    widen_tile<S>(keys);
    if (has_row)
        scales[row] = own;
}
