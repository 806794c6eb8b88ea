/* Folds, in order, the partial results of tokens whose keys were dealt to several blocks. A warp
 * takes MERGE_COLUMNS columns of one head of one token.
 *
 * The fold is a chain, so what counts is latency. WARP results are fetched at once, and each lane
 * finds the factors of one of them. */
#include "backend/cuda/kernels/attention.cuh"

enum {
    RESULTS_A_CHECK = 8 /* folded without asking whether they exist */
};

/* The largest of `peak` and of the lanes' own peaks up to this one's. */
DEVICE float running_peak(float peak, float own)
{
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2)
        own = fmaxf(own, __shfl_up_sync(ALL_LANES, own, distance));
    return fmaxf(peak, own);
}

/* Where a lane's pair of columns and the softmax lie in the first of some partial results. */
struct lane_results {
    const float *pair, *softmax;
    size_t stride;
    int count;
};

/* Folds the first WARP of them. Those that do not exist stand for no keys. */
DEVICE void fold_results(softmax &total, float2 &mixed, const lane_results &results)
{
    const int lane = threadIdx.x % WARP, count = results.count;
    float2 note = *(const float2 *)(results.softmax + MIN_OF(lane, count - 1) * results.stride);
    float2 values[WARP] = {};
    const float *pair = results.pair;
    UNROLL
    for (int i = 0; i < WARP; i++, pair += results.stride) {
        if (i % RESULTS_A_CHECK == 0 && i >= count)
            break;
        if (i < count)
            values[i] = *(const float2 *)pair;
    }
    note = lane < count ? note : make_float2(NO_PEAK, 0);

    const float after = running_peak(total.peak, note.x);
    const float before = __shfl_up_sync(ALL_LANES, after, 1);
    const fold_factors own = factors_of(lane == 0 ? total.peak : before, note.x);
    total.peak = __shfl_sync(ALL_LANES, after, WARP - 1);
    UNROLL
    for (int i = 0; i < WARP; i++) {
        if (i % RESULTS_A_CHECK == 0 && i >= count)
            break;
        const fold_factors factors = {__shfl_sync(ALL_LANES, own.total, i),
                                      __shfl_sync(ALL_LANES, own.part, i)};
        total.sum = fold(total.sum, __shfl_sync(ALL_LANES, note.y, i), factors);
        mixed =
            make_float2(fold(mixed.x, values[i].x, factors), fold(mixed.y, values[i].y, factors));
    }
}

KERNEL(attention_merge_spans, merge_args, MERGE_WARPS *WARP, 4)
{
    grid_release();
    const attention_output &out = args.out;
    const attention_merge merge = args.merges[blockIdx.x];
    const int head = blockIdx.y * MERGE_WARPS + threadIdx.x / WARP;
    const int column = blockIdx.z * MERGE_COLUMNS + threadIdx.x % WARP * 2;
    const float *first = partial_row(out, merge.first, head);
    lane_results results = {first + (column < out.size ? column : 0), first + out.padded_size,
                            (size_t)(partial_row(out, merge.stride, 0) - out.partials),
                            merge.count};
    grid_wait();
    if (merge.count == 0 || head >= out.heads)
        return;

    softmax total = {NO_PEAK, 0};
    float2 mixed = make_float2(0, 0);
    NO_UNROLL
    for (; results.count > 0; results.count -= WARP) {
        fold_results(total, mixed, results);
        results.pair += WARP * results.stride;
        results.softmax += WARP * results.stride;
    }
    write_pairs<1>(out, final_destination(out, merge.token, head, total.sum), {column, 0, {mixed}});
}
