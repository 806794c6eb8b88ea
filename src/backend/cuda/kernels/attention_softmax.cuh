/* The softmax between the tensor cores' two products, with one arithmetic for every shape of block.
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

/* This warp's part of a tile's scores. */
template <class S> struct tile_scores {
    float at[S::PART_KEYS / 8][4];
};

/* All of a tile's weights, as the left side of a product, and this lane's sums of them. */
template <class S> struct tile_weights {
    uint32_t at[S::KEYS / 16][4];
    float sums[KEY_QUARTERS][2];
};

/* A lane's two rows. */
struct lane_rows {
    query_row at[2];
};

template <class S> DEVICE mixture<S> empty_mixture()
{
    return {{{NO_PEAK, 0}, {NO_PEAK, 0}}, {}};
}

template <class S> DEVICE unsigned part_index()
{
    return warp_index<S>() % S::PARTS;
}

template <class S> DEVICE unsigned team_index()
{
    return (warp_index<S>() - S::FIRST_WARP) / S::PARTS;
}

template <class S> DEVICE int lane_row(int r)
{
    return team_index<S>() * WARP_ROWS + 8 * r + lane_index<S>() / 4;
}

template <class S>
DEVICE lane_rows find_rows(const attention_args &args, const attention_task &task, int kv_head)
{
    return {{find_row(args, task, kv_head, lane_row<S>(0)),
             find_row(args, task, kv_head, lane_row<S>(1))}};
}

/* The team's rows, as the left side of one step of a product. */
template <class S>
DEVICE void load_queries(uint32_t (&q)[4], const char *queries, int slab, int step)
{
    const int row = team_index<S>() * WARP_ROWS + lane_index<S>() % 16;
    load_matrices(q, queries + piece_offset<S::ROWS>(row, 2 * step + lane_index<S>() / 16) +
                         slab * S::ROWS * SLAB_BYTES);
}

/* Within a tile, the first key whose scores this lane holds. */
template <class S> DEVICE int lane_key()
{
    return part_index<S>() * S::PART_KEYS + lane_index<S>() % 4 * 2;
}

/* Sets each score to change(score, which of the two rows, its key's distance from lane_key). */
template <class S, typename F> DEVICE void change_scores(tile_scores<S> &scores, F change)
{
    UNROLL
    for (int j = 0; j < S::PART_KEYS / 8; j++) {
        UNROLL
        for (int i = 0; i < 4; i++)
            scores.at[j][i] = change(scores.at[j][i], i / 2, 8 * j + i % 2);
    }
}

template <class S> DEVICE void apply_key_scales(tile_scores<S> &scores, const float2 *scales)
{
    scales += lane_key<S>();
    if (S::IS_FP8)
        change_scores(scores, [&](float x, int, int i) { return x * scales[i].x; });
}

template <class S>
DEVICE void adjust_scores(const attention_args &args, const lane_rows &rows, int first_key,
                          tile_scores<S> &scores)
{
    const int key = first_key + lane_key<S>();
    if (args.cap > 0) { /* tanh(u) = 2 / (1 + e^(-2u)) - 1 */
        const float steepness = __fdividef(-2 * LOG2_E, args.cap);
        change_scores(scores, [&](float x, int, int) {
            return fmaf(fast_reciprocal(1 + fast_exp2(x * steepness)), 2 * args.cap, -args.cap);
        });
    }
    if (args.slopes) {
        const float slopes[2] = {args.slopes[rows.at[0].head], args.slopes[rows.at[1].head]};
        change_scores(scores, [&](float x, int r, int i) {
            return tilt_score(x, slopes[r], rows.at[r], key + i);
        });
    }
    if (args.biases) {
        change_scores(scores, [&](float x, int r, int i) {
            return bias_score(x, args, rows.at[r], key + i);
        });
    }
    if (first_key < rows.at[1].first_key) {
        const int firsts[2] = {rows.at[0].first_key - key, rows.at[1].first_key - key};
        change_scores(scores,
                      [&](float x, int r, int i) { return i >= firsts[r] ? x : -INFINITY; });
    }
    if (first_key + S::KEYS > rows.at[0].end_key) {
        const int ends[2] = {rows.at[0].end_key - key, rows.at[1].end_key - key};
        change_scores(scores, [&](float x, int r, int i) { return i < ends[r] ? x : -INFINITY; });
    }
}

/* Of this warp's part. Four chains keep the lane busy. */
template <class S> DEVICE void find_maxima(const tile_scores<S> &scores, float (&maxima)[2])
{
    float chains[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    UNROLL
    for (int j = 0; j < S::PART_KEYS / 8; j++) {
        UNROLL
        for (int i = 0; i < 4; i++)
            chains[i] = fmaxf(chains[i], scores.at[j][i]);
    }
    UNROLL
    for (int r = 0; r < 2; r++) {
        float maximum = fmaxf(chains[2 * r], chains[2 * r + 1]);
        maximum = fmaxf(maximum, __shfl_xor_sync(ALL_LANES, maximum, 1));
        maxima[r] = fmaxf(maximum, __shfl_xor_sync(ALL_LANES, maximum, 2));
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
                         const float2 *scales, tile_weights<S> &weights)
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

    scales += lane_key<S>();
    if (S::IS_FP8)
        change_scores(scores, [&](float x, int, int i) { return x * scales[i].y; });
    UNROLL
    for (int j = 0; j < S::PART_KEYS / 8; j++) {
        UNROLL
        for (int r = 0; r < 2; r++)
            weights.at[j / 2][j % 2 * 2 + r] =
                narrow_pair<S::TYPE>(scores.at[j][2 * r], scores.at[j][2 * r + 1]);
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

template <class S>
DEVICE void fold_values(mixture<S> &total, const mixture<S> &span, const fold_factors (&factors)[2])
{
    UNROLL
    for (int j = 0; j < S::PART_COLUMNS / 8; j++) {
        UNROLL
        for (int i = 0; i < 4; i++)
            total.values[j][i] = fold(total.values[j][i], span.values[j][i], factors[i / 2]);
    }
}

/* Each lane of a quad gives word i to lane i. */
DEVICE void transpose_in_quad(uint32_t (&words)[4], unsigned lane)
{
    UNROLL
    for (int bit = 1; bit <= 2; bit *= 2) {
        UNROLL
        for (int low = 0; low < 4; low++) {
            if (low & bit)
                continue;
            const uint32_t first = words[low], second = words[low + bit];
            const uint32_t got = __shfl_xor_sync(ALL_LANES, lane & bit ? first : second, bit);
            words[low] = lane & bit ? got : first;
            words[low + bit] = lane & bit ? second : got;
        }
    }
}

/* Writes a narrow output in pieces of 16 bytes, not 4. The whole warp must call. */
template <class S, int COUNT>
DEVICE void write_pieces(const attention_output &out, const destination &to,
                         const row_pairs<COUNT> &pairs, bool has_row)
{
    const unsigned lane = lane_index<S>();
    UNROLL
    for (int first = 0; first < COUNT; first += 4) {
        uint32_t words[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            words[i] = narrow_pair_to(out.view.type, finish(to, pairs.at[first + i].x),
                                      finish(to, pairs.at[first + i].y));
        transpose_in_quad(words, lane);
        const int column = part_index<S>() * S::PART_COLUMNS + 8 * (first + lane % 4);
        if (has_row && column < out.size)
            *(uint4 *)((uint16_t *)out.view.data +
                       view_index(out.view, to.token, to.first_column + column)) =
                make_uint4(words[0], words[1], words[2], words[3]);
    }
}

template <class S>
DEVICE void write_rows(const attention_args &args, const attention_task &task,
                       const lane_rows &rows, const mixture<S> &total)
{
    const attention_output &out = args.out;
    const int first_column = part_index<S>() * S::PART_COLUMNS + lane_index<S>() % 4 * 2;
    NO_UNROLL
    for (int r = 0; r < 2; r++) {
        row_pairs<S::PART_COLUMNS / 8> pairs = {first_column, 8, {}};
        UNROLL
        for (int j = 0; j < S::PART_COLUMNS / 8; j++) {
            const float(&four)[4] = total.values[j];
            pairs.at[j] = r ? make_float2(four[2], four[3]) : make_float2(four[0], four[1]);
        }

        /* Copies, since an index would take these out of the registers. */
        const query_row row = r ? query_row(rows.at[1]) : query_row(rows.at[0]);
        const softmax sums = r ? softmax(total.rows[1]) : softmax(total.rows[0]);
        const bool has_row = lane_row<S>(r) < task.rows;
        const destination to = open_destination(out, task, row, sums, has_row && first_column == 0);
        if constexpr (S::ROWS > WARP_ROWS) { /* which leave no partial results */
            if (out.view.type != DTYPE_F32 && out.size % 8 == 0) {
                write_pieces<S>(out, to, pairs, has_row);
                continue;
            }
        }
        if (has_row)
            write_pairs(out, to, pairs);
    }
}
