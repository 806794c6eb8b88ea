/* Folds, in order, the partial results of tokens whose keys were dealt to several blocks. A thread
 * takes one column of one head of one token.
 *
 * The fold is a chain, so what counts is latency. A batch of WARP results is fetched while the last
 * is folded, and each lane finds the factors of one of them. */
#include "backend/cuda/kernels/attention.cuh"

enum {
    RESULTS_A_CHECK = 8 /* that are taken without asking whether they exist */
};

/* The results that have not been fetched yet, and where a thread's numbers lie in the first. */
struct results {
    const float *value, *softmax;
    size_t stride;
    int count;
};

/* Results past the count stand for no keys. */
struct batch {
    float values[WARP];
    float2 softmax; /* of the result that has this lane's number */
    int count;
};

DEVICE batch fetch_batch(results &rest)
{
    const int lane = threadIdx.x % WARP;
    batch next = {{}, make_float2(NO_PEAK, 0), rest.count};
    if (lane < rest.count)
        next.softmax = *(const float2 *)(rest.softmax + lane * rest.stride);
    const float *value = rest.value;
    UNROLL
    for (int i = 0; i < WARP; i++, value += rest.stride) {
        if (i % RESULTS_A_CHECK == 0 && i >= rest.count)
            break;
        if (i < rest.count)
            next.values[i] = *value;
    }
    rest.value += WARP * rest.stride;
    rest.softmax += WARP * rest.stride;
    rest.count -= WARP;
    return next;
}

/* The largest of `peak` and of the lanes' own peaks up to this one's. */
DEVICE float running_peak(float peak, float own)
{
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2)
        own = fmaxf(own, __shfl_up_sync(ALL_LANES, own, distance));
    return fmaxf(peak, own);
}

DEVICE void fold_batch(softmax &total, float &mixed, const batch &parts)
{
    const float after = running_peak(total.peak, parts.softmax.x);
    const float before = __shfl_up_sync(ALL_LANES, after, 1);
    const fold_factors own = factors_of(threadIdx.x % WARP ? before : total.peak, parts.softmax.x);
    total.peak = __shfl_sync(ALL_LANES, after, WARP - 1);
    UNROLL
    for (int i = 0; i < WARP; i++) {
        if (i % RESULTS_A_CHECK == 0 && i >= parts.count)
            break;
        const fold_factors factors = {__shfl_sync(ALL_LANES, own.total, i),
                                      __shfl_sync(ALL_LANES, own.part, i)};
        total.sum = fold(total.sum, __shfl_sync(ALL_LANES, parts.softmax.y, i), factors);
        mixed = fold(mixed, parts.values[i], factors);
    }
}

KERNEL(attention_merge_spans, merge_args, MERGE_THREADS, 4)
{
    grid_release();
    const attention_output &out = args.out;
    const attention_merge merge = args.merges[blockIdx.x];
    const int head = blockIdx.y, column = blockIdx.z * MERGE_THREADS + threadIdx.x;
    const float *first = partial_row(out, merge.first, head);
    results rest = {first + MIN_OF(column, out.size - 1), first + out.padded_size,
                    (size_t)(partial_row(out, merge.stride, 0) - out.partials), merge.count};
    grid_wait();

    softmax total = {NO_PEAK, 0};
    float mixed = 0;
    NO_UNROLL
    for (batch parts = fetch_batch(rest); parts.count > 0;) {
        const batch next = fetch_batch(rest);
        fold_batch(total, mixed, parts);
        parts = next;
    }
    const destination to = final_destination(out, merge.token, head, total.sum);
    if (merge.count > 0 && column < out.size)
        view_set(out.view, to.token, to.first_column + column, finish(to, mixed));
}
