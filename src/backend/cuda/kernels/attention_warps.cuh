/* Attention by warps that each copy and multiply. A tile's values arrive while its keys are scored,
 * and the next keys while the values are mixed. */
#pragma once

#include "backend/cuda/kernels/attention_softmax.cuh"

/* What the warps of each team pass one another. */
template <class S> struct team_notes {
    uint4 weights[S::KEYS / 16][WARP];
    float2 sums[KEY_QUARTERS][WARP];
    float2 maxima[S::PARTS][WARP / 4];
};

template <class S> struct block_memory {
    char queries[S::QUERY_BYTES];
    char tiles[S::IS_LATENT ? 1 : 2][S::TILE_BYTES];
    float2 scales[S::KEYS];
};

template <class S> DEVICE block_memory<S> &memory_of()
{
    constexpr int TEAMS = S::PARTS == 1 ? 0 : S::WARPS / S::PARTS;
    static_assert(sizeof(block_memory<S>) + TEAMS * sizeof(team_notes<S>) ==
                      TENSOR_SHARED_BYTES(S::SIZE, S::ROWS, S::WARPS),
                  "the host reserves as much");
    return *(block_memory<S> *)shared_memory();
}

template <class S> DEVICE team_notes<S> &notes_of()
{
    return ((team_notes<S> *)(&memory_of<S>() + 1))[team_index<S>()];
}

template <class S> DEVICE char *keys_of()
{
    return memory_of<S>().tiles[0];
}

template <class S> DEVICE char *values_of()
{
    return memory_of<S>().tiles[S::IS_LATENT ? 0 : 1];
}

template <class S> DEVICE void score_tile(tile_scores<S> &scores)
{
    const unsigned lane = lane_index<S>();
    const unsigned row = part_index<S>() * S::PART_KEYS + lane / 16 * 8 + lane % 8;
    UNROLL_BY(S::SIZE <= 128 ? 2 : 1)
    for (int slab = 0; slab < S::SIZE / SLAB; slab++) {
        UNROLL
        for (int step = 0; step < SLAB_STEPS; step++) {
            const char *keys = keys_of<S>() + piece_offset<S::KEYS>(row, 2 * step + lane / 8 % 2);
            uint32_t q[4], k[4];
            load_queries<S>(q, memory_of<S>().queries, slab, step);
            UNROLL
            for (int j = 0; j < S::PART_KEYS / 8; j += 2) {
                load_matrices(k, keys + (slab * S::KEYS + 8 * j) * SLAB_BYTES);
                warp_mma<S::TYPE>(scores.at[j], q, k[0], k[1]);
                warp_mma<S::TYPE>(scores.at[j + 1], q, k[2], k[3]);
            }
        }
    }
}

template <class S> DEVICE void share_maxima(float (&maxima)[2])
{
    team_notes<S> &notes = notes_of<S>();
    const unsigned quad = lane_index<S>() / 4;
    if (lane_index<S>() % 4 == 0)
        notes.maxima[part_index<S>()][quad] = make_float2(maxima[0], maxima[1]);
    __syncthreads();
    UNROLL
    for (int part = 0; part < S::PARTS; part++) {
        maxima[0] = fmaxf(maxima[0], notes.maxima[part][quad].x);
        maxima[1] = fmaxf(maxima[1], notes.maxima[part][quad].y);
    }
}

/* A barrier comes between these two. */
template <class S> DEVICE void give_weights(const tile_weights<S> &weights)
{
    constexpr int STEPS = S::PART_KEYS / 16, QUARTERS = KEY_QUARTERS / S::PARTS;
    team_notes<S> &notes = notes_of<S>();
    UNROLL
    for (int step = 0; step < STEPS; step++) {
        const uint32_t(&own)[4] = weights.at[step];
        notes.weights[part_index<S>() * STEPS + step][lane_index<S>()] =
            make_uint4(own[0], own[1], own[2], own[3]);
    }
    UNROLL
    for (int i = 0; i < QUARTERS; i++)
        notes.sums[part_index<S>() * QUARTERS + i][lane_index<S>()] =
            make_float2(weights.sums[i][0], weights.sums[i][1]);
}

template <class S> DEVICE void take_weights(tile_weights<S> &weights)
{
    const team_notes<S> &notes = notes_of<S>();
    UNROLL
    for (int step = 0; step < S::KEYS / 16; step++) {
        const uint4 passed = notes.weights[step][lane_index<S>()];
        weights.at[step][0] = passed.x;
        weights.at[step][1] = passed.y;
        weights.at[step][2] = passed.z;
        weights.at[step][3] = passed.w;
    }
    UNROLL
    for (int i = 0; i < KEY_QUARTERS; i++) {
        weights.sums[i][0] = notes.sums[i][lane_index<S>()].x;
        weights.sums[i][1] = notes.sums[i][lane_index<S>()].y;
    }
}

template <class S> DEVICE void mix_tile(mixture<S> &span, const tile_weights<S> &weights)
{
    const unsigned first_piece = part_index<S>() * S::PART_COLUMNS / 8 + lane_index<S>() / 16;
    UNROLL
    for (int step = 0; step < S::KEYS / 16; step++) {
        UNROLL
        for (int j = 0; j < S::PART_COLUMNS / 8; j += 2) {
            const char *values =
                values_of<S>() +
                piece_offset<S::KEYS>(lane_index<S>() % 16, first_piece + j % SLAB_PIECES);
            uint32_t v[4];
            load_matrices_transposed(v,
                                     values + (j / SLAB_PIECES * S::KEYS + 16 * step) * SLAB_BYTES);
            warp_mma<S::TYPE>(span.values[j], weights.at[step], v[0], v[1]);
            warp_mma<S::TYPE>(span.values[j + 1], weights.at[step], v[2], v[3]);
        }
    }
}

/* A block's way through the tiles of its task. */
template <class S> struct walk {
    attention_task task;
    lane_rows rows;
    key_tile<S> tile; /* whose keys are on their way; and for the task's first, its values */
};

template <class S> DEVICE void fetch_keys(const gpu_cache &cache, const walk<S> &at)
{
    copy_tile(cache, at.task, at.tile, 0, keys_of<S>());
    copy_commit();
}

template <class S> DEVICE void fetch_values(const gpu_cache &cache, const walk<S> &at)
{
    copy_tile(cache, at.task, at.tile, cache.values_at, values_of<S>());
    copy_commit();
}

template <class S>
DEVICE void weigh_tile(const attention_args &args, const walk<S> &at, mixture<S> &span,
                       tile_weights<S> &weights)
{
    const float2 *scales = memory_of<S>().scales;
    tile_scores<S> scores = {};
    float maxima[2];
    score_tile(scores);
    apply_key_scales(scores, scales);
    adjust_scores(args, at.rows, at.tile.first_key, scores);
    find_maxima(scores, maxima);
    if constexpr (S::PARTS > 1)
        share_maxima<S>(maxima);
    raise_peaks(span, maxima, args.scale);
    weigh_scores(scores, span.rows, args.scale, scales, weights);
    if constexpr (S::PARTS > 1)
        give_weights(weights);
}

/* Adds the walk's tile to a span, and moves on. */
template <class S>
DEVICE void attend_tile(const attention_args &args, walk<S> &at, mixture<S> &span)
{
    const gpu_cache &cache = args.cache;
    const bool is_first = at.tile.first_key <= at.task.first_key;
    if (is_first && !S::IS_LATENT)
        copy_wait<1>();
    else
        copy_wait<0>();
    if constexpr (S::IS_FP8)
        widen_keys(cache, at.task, at.tile, keys_of<S>(), memory_of<S>().scales);
    __syncthreads();
    if (!is_first && !S::IS_LATENT)
        fetch_values(cache, at);

    const key_tile<S> next =
        find_tile<S>(cache, at.task, at.tile.kv_head, at.tile.first_key + S::KEYS);
    const bool has_next = next.first_key < at.task.end_key;
    tile_weights<S> weights;
    weigh_tile(args, at, span, weights);
    at.tile = next;

    copy_wait<0>();
    if constexpr (S::IS_FP8 && !S::IS_LATENT)
        widen_tile<S>(values_of<S>());
    __syncthreads();
    if (has_next && !S::IS_LATENT)
        fetch_keys(cache, at);

    if constexpr (S::PARTS > 1)
        take_weights(weights);
    add_sums(span, weights);
    mix_tile(span, weights);
    if (has_next && S::IS_LATENT) {
        __syncthreads();
        fetch_keys(cache, at);
    }
}

template <class S>
DEVICE void attend_task(const attention_args &args, const attention_task &task, int kv_head,
                        bool is_early)
{
    walk<S> at = {task, find_rows<S>(args, task, kv_head),
                  find_tile<S>(args.cache, task, kv_head, first_tile_of<S>(task))};
    if (is_early)
        prefetch_tile(args.cache, task, at.tile);
    grid_wait();
    copy_queries<S>(args, task, kv_head, memory_of<S>().queries);
    fetch_keys(args.cache, at);
    if (!S::IS_LATENT)
        fetch_values(args.cache, at);

    mixture<S> total = empty_mixture<S>();
    while (at.tile.first_key < task.end_key) {
        mixture<S> span = empty_mixture<S>();
        do
            attend_tile(args, at, span);
        while (S::SPAN > S::KEYS && at.tile.first_key % S::SPAN != 0 &&
               at.tile.first_key < task.end_key);
        fold_values(
            total, span,
            {fold_softmax(total.rows[0], span.rows[0]), fold_softmax(total.rows[1], span.rows[1])});
    }
    write_rows(args, task, at.rows, total);
}

template <class S> DEVICE void attend_by_warps(const attention_args &args)
{
    bool is_early = true; /* the kernel before may still be running */
    run_tasks(args, [&](const attention_task &task, int kv_head) {
        attend_task<S>(args, task, kv_head, is_early);
        is_early = false;
    });
}
