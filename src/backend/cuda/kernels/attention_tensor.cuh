/* Flash attention on the tensor cores, with one arithmetic for every shape of block.
 *
 * Each score and each weighted value is one chain of products over 16 numbers at a time, in order,
 * whichever warp or instruction computes it. A tile's values arrive while its keys are scored, and
 * the next keys while the values are mixed.
 *
 * A lane holds, for two rows that lie 8 apart, two neighbours among each 8 keys or columns: item i
 * of such a `float[4]` belongs to row i / 2. */
#pragma once

#include "backend/cuda/kernels/attention_tiles.cuh"

/* Some keys' softmax, and their weighted values in the columns of this warp. */
template <class S> struct mixture {
    softmax rows[2];
    float values[S::PART_COLUMNS / 8][4];
};

/* This warp's part of a tile's scores, which become its weights. */
template <class S> struct tile_scores {
    float at[S::PART_KEYS / 8][4];
};

/* All of a tile's weights, as the left side of a product, and this lane's sums of them. */
template <class S> struct tile_weights {
    uint32_t at[S::KEYS / 16][4];
    float sums[KEY_QUARTERS][2];
};

template <class S> DEVICE mixture<S> empty_mixture()
{
    return {{{NO_PEAK, 0}, {NO_PEAK, 0}}, {}};
}

template <class S> DEVICE int part_index()
{
    return warp_index() % S::PARTS;
}

/* Which WARP_ROWS rows this warp has. */
template <class S> DEVICE int team_index()
{
    return warp_index() / S::PARTS;
}

/* Of the tile's keys, the one of scores.at[j][i]. */
template <class S> DEVICE int key_index(int j, int i)
{
    return part_index<S>() * S::PART_KEYS + 8 * j + lane_index() % 4 * 2 + i % 2;
}

template <class S> DEVICE void load_queries(uint32_t (&q)[4], int slab, int step)
{
    const int row = team_index<S>() * WARP_ROWS + lane_index() % 16;
    load_matrices(q, shared_piece<S::ROWS>(0, row, 2 * step + lane_index() / 16) + slab * S::ROWS * SLAB_BYTES);
}

template <class S> DEVICE void score_tile(tile_scores<S> &scores)
{
    scores = {};
#if HOPPER
    if constexpr (S::IN_GROUPS) {
        uint32_t q[S::SIZE / 16][4];
        UNROLL
        for (int step = 0; step < S::SIZE / 16; step++)
            load_queries<S>(q[step], step / SLAB_STEPS, step % SLAB_STEPS);
        group_fence();
        UNROLL
        for (int step = 0; step < S::SIZE / 16; step++)
            group_mma<S::TYPE>(scores.at, q[step], shared_piece<S::KEYS>(S::KEYS_AT, 0, 2 * step));
        group_finish(scores.at);
        return;
    }
#endif
    const int lane = lane_index();
    const int row = part_index<S>() * S::PART_KEYS + lane / 16 * 8 + lane % 8;
    UNROLL_BY(S::SIZE <= 128 ? 2 : 1)
    for (int slab = 0; slab < S::SIZE / SLAB; slab++) {
        UNROLL
        for (int step = 0; step < SLAB_STEPS; step++) {
            const char *keys = shared_piece<S::KEYS>(S::KEYS_AT, row, 2 * step + lane / 8 % 2);
            uint32_t q[4], k[4];
            load_queries<S>(q, slab, step);
            UNROLL
            for (int j = 0; j < S::PART_KEYS / 8; j += 2) {
                load_matrices(k, keys + (slab * S::KEYS + 8 * j) * SLAB_BYTES);
                warp_mma<S::TYPE>(scores.at[j], q, k[0], k[1]);
                warp_mma<S::TYPE>(scores.at[j + 1], q, k[2], k[3]);
            }
        }
    }
}

/* Sets each score to change(score, which of the two rows, the key within the tile). */
template <class S, typename F> DEVICE void change_scores(tile_scores<S> &scores, F change)
{
    UNROLL
    for (int j = 0; j < S::PART_KEYS / 8; j++) {
        UNROLL
        for (int i = 0; i < 4; i++)
            scores.at[j][i] = change(scores.at[j][i], i / 2, key_index<S>(j, i));
    }
}

template <class S> DEVICE float2 scales_of(int key)
{
    return ((const float2 *)(shared_memory() + S::SCALES_AT))[key];
}

template <class S>
DEVICE void adjust_scores(const attention_args &args, const query_row (&rows)[2], int first_key,
                          tile_scores<S> &scores)
{
    if (S::IS_FP8)
        change_scores(scores, [&](float x, int, int key) { return x * scales_of<S>(key).x; });
    if (args.cap > 0) { /* tanh(u) = 2 sigmoid(2u) - 1 */
        const float steepness = __fdividef(2, args.cap);
        change_scores(scores, [&](float x, int, int) {
            return fmaf(sigmoid(x * steepness), 2 * args.cap, -args.cap);
        });
    }
    if (args.slopes) {
        const float slopes[2] = {args.slopes[rows[0].head], args.slopes[rows[1].head]};
        change_scores(scores, [&](float x, int r, int key) {
            return tilt_score(x, slopes[r], rows[r], first_key + key);
        });
    }
    if (args.biases) {
        change_scores(scores, [&](float x, int r, int key) {
            return bias_score(x, args, rows[r], first_key + key);
        });
    }
    if (first_key < rows[1].first_key || first_key + S::KEYS > rows[0].end_key) {
        change_scores(scores, [&](float x, int r, int key) {
            return row_sees(rows[r], first_key + key) ? x : -INFINITY;
        });
    }
}

/* Over the whole tile. */
template <class S> DEVICE void find_maxima(const tile_scores<S> &scores, float (&maxima)[2])
{
    UNROLL
    for (int r = 0; r < 2; r++) {
        float maximum = -INFINITY;
        UNROLL
        for (int j = 0; j < S::PART_KEYS / 8; j++)
            maximum = fmaxf(maximum, fmaxf(scores.at[j][2 * r], scores.at[j][2 * r + 1]));
        maximum = fmaxf(maximum, __shfl_xor_sync(ALL_LANES, maximum, 1));
        maxima[r] = fmaxf(maximum, __shfl_xor_sync(ALL_LANES, maximum, 2));
    }
    if constexpr (S::PARTS > 1) {
        float2 *passed = (float2 *)(shared_memory() + S::MAXIMA_AT) +
                         team_index<S>() * S::PARTS * 8 + lane_index() / 4;
        if (lane_index() % 4 == 0)
            passed[part_index<S>() * 8] = make_float2(maxima[0], maxima[1]);
        __syncthreads();
        UNROLL
        for (int part = 0; part < S::PARTS; part++) {
            maxima[0] = fmaxf(maxima[0], passed[part * 8].x);
            maxima[1] = fmaxf(maxima[1], passed[part * 8].y);
        }
    }
}

/* Raises the span's peaks to cover a tile, and shrinks what it has gathered so far to match. */
template <class S> DEVICE void raise_peaks(mixture<S> &span, const float (&maxima)[2], float scale)
{
    UNROLL
    for (int r = 0; r < 2; r++) {
        const float peak = raise_peak(span.rows[r].peak, maxima[r], scale);
        if constexpr (S::SPAN > S::KEYS) {
            const float factor = fast_exp2(span.rows[r].peak - peak);
            span.rows[r].sum *= factor;
            UNROLL
            for (int j = 0; j < S::PART_COLUMNS / 8; j++) {
                span.values[j][2 * r] *= factor;
                span.values[j][2 * r + 1] *= factor;
            }
        }
        span.rows[r].peak = peak;
    }
}

/* Fills the front of `weights` with this warp's part. */
template <class S>
DEVICE void weigh_scores(tile_scores<S> &scores, const softmax (&rows)[2], float scale,
                         tile_weights<S> &weights)
{
    constexpr int QUARTER = S::KEYS / KEY_QUARTERS / 8;
    change_scores(scores, [&](float x, int r, int) { return weigh_score(x, scale, rows[r].peak); });
    UNROLL
    for (int j = 0; j < S::PART_KEYS / 8; j++) {
        UNROLL
        for (int r = 0; r < 2; r++) {
            const float pair = scores.at[j][2 * r] + scores.at[j][2 * r + 1];
            float &sum = weights.sums[j / QUARTER][r];
            sum = j % QUARTER == 0 ? pair : sum + pair;
        }
    }

    if (S::IS_FP8)
        change_scores(scores, [&](float x, int, int key) { return x * scales_of<S>(key).y; });
    UNROLL
    for (int j = 0; j < S::PART_KEYS / 8; j++) {
        UNROLL
        for (int r = 0; r < 2; r++)
            weights.at[j / 2][j % 2 * 2 + r] =
                narrow_pair<S::TYPE>(scores.at[j][2 * r], scores.at[j][2 * r + 1]);
    }
}

template <class S> DEVICE uint4 &passed_weights(int step)
{
    uint4 *passed = (uint4 *)(shared_memory() + S::WEIGHTS_AT);
    return passed[(team_index<S>() * (S::KEYS / 16) + step) * WARP + lane_index()];
}

template <class S> DEVICE float2 &passed_sums(int quarter)
{
    float2 *passed = (float2 *)(shared_memory() + S::SUMS_AT);
    return passed[(team_index<S>() * KEY_QUARTERS + quarter) * WARP + lane_index()];
}

/* A barrier comes between these two. */
template <class S> DEVICE void give_weights(const tile_weights<S> &weights)
{
    constexpr int STEPS = S::PART_KEYS / 16, QUARTERS = KEY_QUARTERS / S::PARTS;
    UNROLL
    for (int step = 0; step < STEPS; step++) {
        const uint32_t(&own)[4] = weights.at[step];
        passed_weights<S>(part_index<S>() * STEPS + step) =
            make_uint4(own[0], own[1], own[2], own[3]);
    }
    UNROLL
    for (int i = 0; i < QUARTERS; i++)
        passed_sums<S>(part_index<S>() * QUARTERS + i) =
            make_float2(weights.sums[i][0], weights.sums[i][1]);
}

template <class S> DEVICE void take_weights(tile_weights<S> &weights)
{
    UNROLL
    for (int step = 0; step < S::KEYS / 16; step++) {
        const uint4 passed = passed_weights<S>(step);
        weights.at[step][0] = passed.x;
        weights.at[step][1] = passed.y;
        weights.at[step][2] = passed.z;
        weights.at[step][3] = passed.w;
    }
    UNROLL
    for (int i = 0; i < KEY_QUARTERS; i++) {
        weights.sums[i][0] = passed_sums<S>(i).x;
        weights.sums[i][1] = passed_sums<S>(i).y;
    }
}

template <class S> DEVICE void add_sums(mixture<S> &span, const tile_weights<S> &weights)
{
    UNROLL
    for (int r = 0; r < 2; r++) {
        float sum =
            (weights.sums[0][r] + weights.sums[1][r]) + (weights.sums[2][r] + weights.sums[3][r]);
        sum += __shfl_xor_sync(ALL_LANES, sum, 1);
        span.rows[r].sum += sum + __shfl_xor_sync(ALL_LANES, sum, 2);
    }
}

template <class S> DEVICE void mix_tile(mixture<S> &span, const tile_weights<S> &weights)
{
#if HOPPER
    if constexpr (S::IN_GROUPS) {
        group_fence();
        UNROLL
        for (int step = 0; step < S::KEYS / 16; step++)
            group_mma_transposed<S::TYPE>(span.values, weights.at[step],
                                          shared_piece<S::KEYS>(S::VALUES_AT, 16 * step, 0),
                                          S::KEYS * SLAB_BYTES);
        group_finish(span.values);
        return;
    }
#endif
    const int first_piece = part_index<S>() * S::PART_COLUMNS / 8 + lane_index() / 16;
    UNROLL
    for (int step = 0; step < S::KEYS / 16; step++) {
        UNROLL
        for (int j = 0; j < S::PART_COLUMNS / 8; j += 2) {
            const char *values = shared_piece<S::KEYS>(S::VALUES_AT, lane_index() % 16,
                                                       first_piece + j % SLAB_PIECES);
            uint32_t v[4];
            load_matrices_transposed(v, values + (j / SLAB_PIECES * S::KEYS + 16 * step) * SLAB_BYTES);
            warp_mma<S::TYPE>(span.values[j], weights.at[step], v[0], v[1]);
            warp_mma<S::TYPE>(span.values[j + 1], weights.at[step], v[2], v[3]);
        }
    }
}

template <class S> DEVICE void fold_span(mixture<S> &total, const mixture<S> &span)
{
    const fold_factors factors[2] = {fold_softmax(total.rows[0], span.rows[0]),
                                     fold_softmax(total.rows[1], span.rows[1])};
    UNROLL
    for (int j = 0; j < S::PART_COLUMNS / 8; j++) {
        UNROLL
        for (int i = 0; i < 4; i++)
            total.values[j][i] = fold(total.values[j][i], span.values[j][i], factors[i / 2]);
    }
}

/* A block's way through the tiles of its task. */
template <class S> struct walk {
    attention_task task;
    int kv_head;
    query_row rows[2];
    key_tile<S> tile; /* whose keys are on their way; and for the task's first, its values */
};

template <class S> DEVICE int lane_row(int r)
{
    return team_index<S>() * WARP_ROWS + 8 * r + lane_index() / 4;
}

/* Adds the walk's tile to a span, and moves on. */
template <class S>
DEVICE void attend_tile(const attention_args &args, walk<S> &at, mixture<S> &span)
{
    const gpu_cache &cache = args.cache;
    const bool is_first = at.tile.first_key <= at.task.first_key;
    const bool is_last = at.tile.first_key + S::KEYS >= at.task.end_key;

    if (is_first && !S::IS_LATENT)
        copy_wait<1>();
    else
        copy_wait<0>();
    if constexpr (S::IS_FP8)
        widen_keys<S>(cache, at.task, at.kv_head, at.tile);
    publish_tile<S>();
    if (!is_first && !S::IS_LATENT)
        copy_tile<S, TILE_OF_VALUES>(cache, at.task, at.kv_head, at.tile);
    const key_tile<S> next = find_tile<S>(cache, at.task, at.tile.first_key + S::KEYS);

    tile_scores<S> scores;
    tile_weights<S> weights;
    float maxima[2];
    score_tile(scores);
    adjust_scores(args, at.rows, at.tile.first_key, scores);
    find_maxima(scores, maxima);
    raise_peaks(span, maxima, args.scale);
    weigh_scores(scores, span.rows, args.scale, weights);
    if constexpr (S::PARTS > 1)
        give_weights(weights);

    copy_wait<0>();
    if constexpr (S::IS_FP8 && !S::IS_LATENT)
        widen_tile<S, TILE_OF_VALUES>();
    publish_tile<S>();
    if (!is_last && !S::IS_LATENT)
        copy_tile<S, TILE_OF_KEYS>(cache, at.task, at.kv_head, next);

    if constexpr (S::PARTS > 1)
        take_weights(weights);
    mix_tile(span, weights);
    add_sums(span, weights);
    if (!is_last && S::IS_LATENT) {
        __syncthreads();
        copy_tile<S, TILE_OF_KEYS>(cache, at.task, at.kv_head, next);
    }
    at.tile = next;
}

template <class S>
DEVICE void write_rows(const attention_args &args, const walk<S> &at, const mixture<S> &total)
{
    const int first_column = part_index<S>() * S::PART_COLUMNS + lane_index() % 4 * 2;
    NO_UNROLL
    for (int r = 0; r < 2 && lane_row<S>(r) < at.task.rows; r++) {
        row_pairs<S::PART_COLUMNS / 8> pairs = {first_column, 8, {}};
        UNROLL
        for (int j = 0; j < S::PART_COLUMNS / 8; j++) {
            const float(&four)[4] = total.values[j];
            pairs.at[j] = r ? make_float2(four[2], four[3]) : make_float2(four[0], four[1]);
        }
        const query_row row = r ? query_row(at.rows[1]) : query_row(at.rows[0]);
        const softmax sums = r ? softmax(total.rows[1]) : softmax(total.rows[0]);
        write_pairs(args.out, open_destination(args.out, at.task, row, sums, first_column == 0),
                    pairs);
    }
}

template <class S>
DEVICE void attend_task(const attention_args &args, const attention_task &task, int kv_head)
{
    walk<S> at = {task,
                  kv_head,
                  {find_row(args, task, kv_head, lane_row<S>(0)),
                   find_row(args, task, kv_head, lane_row<S>(1))},
                  find_tile<S>(args.cache, task, task.first_key / S::KEYS * S::KEYS)};
    prefetch_tile<S>(args.cache, task, kv_head, at.tile);
    grid_wait();
    copy_queries<S>(args, task, kv_head);
    copy_tile<S, TILE_OF_KEYS>(args.cache, task, kv_head, at.tile);
    if (!S::IS_LATENT)
        copy_tile<S, TILE_OF_VALUES>(args.cache, task, kv_head, at.tile);

    mixture<S> total = empty_mixture<S>();
    while (at.tile.first_key < task.end_key) {
        mixture<S> span = empty_mixture<S>();
        do
            attend_tile(args, at, span);
        while (S::SPAN > S::KEYS && at.tile.first_key % S::SPAN != 0 &&
               at.tile.first_key < task.end_key);
        fold_span(total, span);
    }
    write_rows(args, at, total);
}

template <class S> DEVICE void attend_tasks(const attention_args &args)
{
    for_each_task(args, [&](const attention_task &task, int kv_head) {
        attend_task<S>(args, task, kv_head);
    });
}

#define ATTENTION_KERNELS_OF_SIZE(name, type, is_fp8, size)                                        \
    KERNEL(attend_slim_##name##_##size, attention_args, SLIM_WARPS *WARP, size <= 128 ? 3 : 2)     \
    {                                                                                              \
        attend_tasks<attention_shape<type, is_fp8, size, false>>(args);                            \
    }                                                                                              \
    KERNEL(attend_broad_##name##_##size, attention_args, BROAD_WARPS *WARP, 1)                     \
    {                                                                                              \
        attend_tasks<attention_shape<type, is_fp8, size, true>>(args);                             \
    }

#define ATTENTION_KERNELS(name, type, is_fp8)                                                      \
    ATTENTION_KERNELS_OF_SIZE(name, type, is_fp8, 64)                                              \
    ATTENTION_KERNELS_OF_SIZE(name, type, is_fp8, 128)                                             \
    ATTENTION_KERNELS_OF_SIZE(name, type, is_fp8, 256)                                             \
    ATTENTION_KERNELS_OF_SIZE(name, type, is_fp8, 576)
