/* Chooses each token's experts, sorts copies of the rows by expert, and mixes the results. A
 * token's choice and the order of its sum depend on its own logits alone. */
#include "backend/cuda/kernels/routing.h"

#include "backend/cuda/kernels/adapter.cuh"

enum {
    CLOSED = 0
};

/* Merits as numbers of the same order, all above CLOSED. NaN is the least. */
DEVICE uint32_t key_of(float merit)
{
    const uint32_t bits = __float_as_uint(merit + 0.0f);
    return merit != merit ? 1 : bits >> 31 ? ~bits : bits | 1u << 31;
}

/* The warp finds the first of the best that are still open, and closes it. */
DEVICE int take_best(uint32_t *keys, int count)
{
    uint32_t key = CLOSED;
    int best = 0;
    __syncwarp();
    for (int i = threadIdx.x; i < count; i += WARP) {
        best = keys[i] > key ? i : best;
        key = max(keys[i], key);
    }
    const uint32_t top = __reduce_max_sync(ALL_LANES, key);
    best = __reduce_min_sync(ALL_LANES, key == top ? best : count);
    __syncwarp();
    if (threadIdx.x == 0)
        keys[best] = CLOSED;
    __syncwarp();
    return best;
}

DEVICE void score(const routing &how, const float *logits, float *scores)
{
    float most = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < how.experts; i += WARP)
        most = fmaxf(most, scores[i] = logits[i]);
    most = warp_max(most);

    const bool is_softmax = how.scoring == routing::SCORING_SOFTMAX;
    for (int i = threadIdx.x; i < how.experts; i += WARP)
        sum += scores[i] = is_softmax ? fast_exp2((scores[i] - most) * LOG2_E) : sigmoid(scores[i]);
    const float inverse = 1 / warp_sum(sum);
    for (int i = threadIdx.x; is_softmax && i < how.experts; i += WARP)
        scores[i] *= inverse;
}

/* Leaves only the experts of the best groups open. */
DEVICE void limit_to_groups(const routing &how, const float *merits, uint32_t *keys)
{
    const int size = how.experts / how.groups;
    uint32_t *group_keys = keys + how.experts;
    for (int group = 0; group < how.groups; group++) {
        float merit = 0;
        for (int i = 0; i < how.group_leaders; i++)
            merit += merits[group * size + take_best(keys + group * size, size)];
        if (threadIdx.x == 0)
            group_keys[group] = key_of(merit);
    }
    for (int i = 0; i < how.top_groups; i++)
        take_best(group_keys, how.groups);
    for (int i = threadIdx.x; i < how.experts; i += WARP)
        keys[i] = group_keys[i / size] == CLOSED ? key_of(merits[i]) : (uint32_t)CLOSED;
}

/* A warp for each token, with four words of shared memory for each expert. */
KERNEL(routing_choose, routing_args, WARP, 1)
{
    grid_follow();
    const routing &how = args.routing;
    float *scores = (float *)shared_memory(), *merits = scores + how.experts;
    uint32_t *keys = (uint32_t *)(merits + how.experts);
    const float *bias = bias_for(deltas_of(args.seating, blockIdx.x), args.bias);
    score(how, view_row(args.x, blockIdx.x), scores);
    for (int i = threadIdx.x; i < how.experts; i += WARP) {
        merits[i] = bias ? scores[i] + bias[i] : scores[i];
        keys[i] = key_of(merits[i]);
    }
    if (how.groups > 0)
        limit_to_groups(how, merits, keys);

    float *weights = view_row(args.out, blockIdx.x), sum = 0;
    for (int i = 0; i < how.top_k; i++) {
        const int expert = take_best(keys, how.experts);
        sum += scores[expert];
        if (i % WARP == (int)threadIdx.x) {
            merits[i] = scores[expert];
            weights[how.top_k + i] = (float)expert;
        }
    }

    /* Sigmoids may all be zero. */
    const float divisor = how.normalizes ? sum + 1e-20f : 1;
    for (int i = threadIdx.x; i < how.top_k; i += WARP)
        weights[i] = merits[i] / divisor * how.factor;
}

DEVICE int expert_of(const routing_args &args, int choice)
{
    const int top_k = args.routing.top_k;
    return (int)view_row(args.routes, choice / top_k)[top_k + choice % top_k];
}

/* Of the threads before this one. `scratch` has an item for each warp. */
DEVICE int sum_before(int x, int *scratch)
{
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    int sum = x;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int other = __shfl_up_sync(ALL_LANES, sum, distance);
        sum += lane >= distance ? other : 0;
    }
    __syncthreads();
    if (lane == WARP - 1)
        scratch[warp] = sum;
    __syncthreads();
    return sum - x + warp_sum(lane < warp ? scratch[lane] : 0);
}

/* Gives a warp's choices their rows, in order. `next` has the warp's next row for each expert. */
DEVICE void place_choices(const routing_args &args, int first, int end, int *next)
{
    const gpu_dispatch &to = args.dispatch;
    const int lane = threadIdx.x % WARP;
    for (int choice = first + lane; choice - lane < end; choice += WARP) {
        const int expert = choice < end ? expert_of(args, choice) : NO_EXPERT;
        const unsigned alike = __match_any_sync(ALL_LANES, expert);
        const int before = __popc(alike & ((1u << lane) - 1));
        int place = choice < end && before == 0 ? atomicAdd(next + expert, __popc(alike)) : 0;
        place = __shfl_sync(ALL_LANES, place, __ffs(alike) - 1) + before;
        __syncwarp();
        if (choice >= end)
            continue;
        to.places[choice] = place;
        to.experts[place] = expert;
        to.seats[place] = args.seats ? args.seats[choice / args.routing.top_k] : 0;
    }
}

/* A counting sort, in one block with at least a thread for each expert. It is stable, since ranks
 * gather these rows by their places. Some warps each count and place a run of the choices. */
KERNEL(routing_sort, routing_args, SORT_THREADS, 1)
{
    const gpu_dispatch &to = args.dispatch;
    const int own = threadIdx.x, experts = args.routing.experts, choices = args.out.rows;
    const int runs = min(DIVIDE_UP(choices, WARP), SORT_RUNS), length = DIVIDE_UP(choices, runs);
    const int start = own / WARP * length, end = min(start + length, choices);
    int *scratch = (int *)shared_memory(), *counts = scratch + WARP; /* [runs][experts] */
    for (int i = own; i < runs * experts; i += blockDim.x)
        counts[i] = 0;
    grid_follow();
    if (own < experts)
        to.chosen[own] = NO_EXPERT;
    __syncthreads();
    for (int choice = own; choice < choices; choice += blockDim.x)
        atomicAdd(counts + choice / length * experts + expert_of(args, choice), 1);
    __syncthreads();

    int count = 0;
    for (int run = 0; own < experts && run < runs; run++)
        count += counts[run * experts + own];
    const int first = sum_before(count, scratch), turn = sum_before(count > 0, scratch);
    for (int run = 0, row = first; own < experts && run < runs; run++) {
        const int in_run = counts[run * experts + own];
        counts[run * experts + own] = row;
        row += in_run;
    }
    if (own < experts)
        to.first_rows[own + 1] = first + count;
    if (count > 0)
        to.chosen[turn] = own;
    __syncthreads();
    place_choices(args, start, end, counts + own / WARP * experts);
}

/* In these two, blocks are [tokens][runs of columns]. */
KERNEL(routing_copy, routing_args, MOVE_THREADS, 4)
{
    grid_follow();
    const int token = blockIdx.x, column = 4 * (blockIdx.y * MOVE_THREADS + threadIdx.x);
    if (column >= args.out.width)
        return;
    const float4 x = *(const float4 *)(view_row(args.x, token) + column);
    for (int i = 0; i < args.routing.top_k; i++)
        view_set4(args.out, args.dispatch.places[token * args.routing.top_k + i], column, x);
}

KERNEL(routing_mix, routing_args, MOVE_THREADS, 4)
{
    grid_follow();
    const int token = blockIdx.x, column = 4 * (blockIdx.y * MOVE_THREADS + threadIdx.x);
    if (column >= args.out.width)
        return;
    float4 sum = make_float4(0, 0, 0, 0);
    for (int i = 0; i < args.routing.top_k; i++) {
        const int place = args.dispatch.places[token * args.routing.top_k + i];
        const float4 x = *(const float4 *)(view_row(args.x, place) + column);
        const float weight = view_row(args.routes, token)[i];
        sum = make_float4(fmaf(weight, x.x, sum.x), fmaf(weight, x.y, sum.y),
                          fmaf(weight, x.z, sum.z), fmaf(weight, x.w, sum.w));
    }
    view_set4(args.out, token, column, sum);
}
