/* Questions about one row of logits, which a block answers together; every thread gets the answer.
 * The row is cut into runs whose maxima are known, so most questions read only a few of them. NaN
 * is passed over. */
#pragma once

#include <float.h>
#include <limits.h>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/sampler.h"

enum {
    LANE_TOKENS = LOGITS_RUN / WARP
};

struct logits_row {
    float *values;
    int count, runs;
    float *maxima; /* of each run, in shared memory */
    float maximum;
};

/* A warp takes a run at a time, and each lane two pieces of four tokens. */
#define FOR_RUNS(run, row)                                                                         \
    for (int run = threadIdx.x / WARP; run < (row).runs; run += blockDim.x / WARP)

DEVICE sampler_shared *sampler_memory()
{
    return (sampler_shared *)shared_memory();
}

DEVICE int lane_token(int run, int i)
{
    return run * LOGITS_RUN + i / 4 * 4 * WARP + threadIdx.x % WARP * 4 + i % 4;
}

/* What lies past the row's end reads as NaN. */
DEVICE void run_load(float (&to)[LANE_TOKENS], const logits_row &row, int run)
{
    const float4 low = *(const float4 *)(row.values + lane_token(run, 0));
    const float4 high = *(const float4 *)(row.values + lane_token(run, 4));
    const float loaded[LANE_TOKENS] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    UNROLL
    for (int i = 0; i < LANE_TOKENS; i++)
        to[i] = lane_token(run, i) < row.count ? loaded[i] : NAN;
}

DEVICE float run_maximum(const logits_row &row, int run)
{
    float values[LANE_TOKENS], maximum = -INFINITY;
    run_load(values, row, run);
    UNROLL
    for (int i = 0; i < LANE_TOKENS; i++)
        maximum = fmaxf(maximum, values[i]);
    return warp_max(maximum);
}

/* The largest of the maxima that fall to this thread. */
DEVICE float own_maximum(const logits_row &row)
{
    float maximum = -INFINITY;
    for (int run = threadIdx.x; run < row.runs; run += blockDim.x)
        maximum = fmaxf(maximum, row.maxima[run]);
    return maximum;
}

/* Call it when the values have changed. */
DEVICE void logits_survey(logits_row &row)
{
    __syncthreads();
    FOR_RUNS (run, row) {
        const float maximum = run_maximum(row, run);
        if (threadIdx.x % WARP == 0)
            row.maxima[run] = maximum;
    }
    __syncthreads();
    row.maximum = block_max(own_maximum(row), sampler_memory()->floats);
}

/* Ids are exact as floats. */
DEVICE int block_least_id(int id)
{
    return (int)-block_max(-(float)id, sampler_memory()->floats);
}

/* The first of the most likely tokens. The maximum is finite. */
DEVICE int logits_favorite(const logits_row &row)
{
    int first = row.runs;
    for (int run = threadIdx.x; run < row.runs; run += blockDim.x)
        first = row.maxima[run] == row.maximum ? MIN_OF(first, run) : first;
    first = block_least_id(first) * LOGITS_RUN;

    int favorite = row.count;
    const int end = MIN_OF(first + LOGITS_RUN, row.count);
    for (int token = first + threadIdx.x; token < end; token += blockDim.x)
        favorite = row.values[token] == row.maximum ? MIN_OF(favorite, token) : favorite;
    return block_least_id(favorite);
}

DEVICE int logits_count_above(const logits_row &row, float value)
{
    int count = 0;
    FOR_RUNS (run, row) {
        if (!(row.maxima[run] > value))
            continue;
        float values[LANE_TOKENS];
        run_load(values, row, run);
        UNROLL
        for (int i = 0; i < LANE_TOKENS; i++)
            count += values[i] > value;
    }
    return block_sum(count, sampler_memory()->counts);
}

/* The sum of exp((logit - maximum) / temperature) over the logits from `lowest` up. It never grows
 * with `lowest`, even by rounding. */
DEVICE double logits_mass(const logits_row &row, float temperature, float lowest)
{
    const float scale = fminf(LOG2_E / temperature, FLT_MAX);
    double mass = 0;
    FOR_RUNS (run, row) {
        if (!(row.maxima[run] >= lowest))
            continue;
        float values[LANE_TOKENS], sum = 0;
        run_load(values, row, run);
        UNROLL
        for (int i = 0; i < LANE_TOKENS; i++)
            sum += values[i] >= lowest ? fast_exp2((values[i] - row.maximum) * scale) : 0;
        mass += sum;
    }
    return block_sum(mass, sampler_memory()->sums);
}

/* Maps floats to numbers of the same order, and back. The zeros are one. */
DEVICE uint32_t key_of(float value)
{
    const uint32_t bits = value == 0 ? 0 : __float_as_uint(value);
    return bits >> 31 ? -bits : bits | 1u << 31;
}

DEVICE float value_of(uint32_t key)
{
    return __uint_as_float(key >> 31 ? key & ~(1u << 31) : -key);
}

DEVICE float just_above(float value)
{
    return value_of(key_of(value) + 1);
}

/* Orders all tokens: of equal logits, the lower id stands higher. */
DEVICE uint64_t standing_of(float value, int token)
{
    return (uint64_t)key_of(value) << 32 | (uint32_t)~token << 8;
}

/* A logit that at least `wanted` tokens reach, or else minus infinity. The maxima alone tell. */
DEVICE float logits_floor(const logits_row &row, int wanted)
{
    const uint32_t own = key_of(own_maximum(row));
    uint32_t key = 0;
    NO_UNROLL
    for (uint32_t bit = 1u << 31; bit >= 1 << 14; bit /= 2)
        key |= __syncthreads_count(own >= (key | bit)) >= wanted ? bit : 0;
    return value_of(MAX_OF(key, key_of(-INFINITY)));
}

/* The tokens from `floor` up whose standing is at least `least`. */
struct selection {
    float floor;
    uint64_t least;
};

/* Counts, by their next digit, the tokens whose standing starts as `least` does. */
DEVICE void count_digits(const logits_row &row, selection so_far, int shift)
{
    int *digits = sampler_memory()->digits;
    for (int digit = threadIdx.x; digit < DIGIT_VALUES; digit += blockDim.x)
        digits[digit] = 0;
    __syncthreads();
    FOR_RUNS (run, row) {
        if (!(row.maxima[run] >= so_far.floor))
            continue;
        float values[LANE_TOKENS];
        run_load(values, row, run);
        UNROLL
        for (int i = 0; i < LANE_TOKENS; i++) {
            if (!(values[i] >= so_far.floor))
                continue;
            const uint64_t digit =
                (standing_of(values[i], lane_token(run, i)) ^ so_far.least) >> shift;
            if (digit < DIGIT_VALUES)
                atomicAdd(&digits[digit], 1);
        }
    }
    __syncthreads();
}

/* By one warp: finds the digit of the `wanted`th of those tokens, and how many that have it are
 * wanted. That is 0 if all of them are, or if there are too few tokens. */
DEVICE void choose_digit(int wanted)
{
    sampler_shared *shared = sampler_memory();
    const int each = DIGIT_VALUES / WARP, lane = threadIdx.x;
    const int highest = DIGIT_VALUES - 1 - lane * each;
    int own = 0;
    for (int i = 0; i < each; i++)
        own += shared->digits[highest - i];

    int through = own;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int before = __shfl_up_sync(ALL_LANES, through, distance);
        through += lane >= distance ? before : 0;
    }
    if (lane == WARP - 1 && through < wanted)
        shared->digit = shared->wanted = 0;

    wanted -= through - own;
    for (int i = 0; i < each && wanted > 0; i++) {
        const int count = shared->digits[highest - i];
        if (count >= wanted) {
            shared->digit = highest - i;
            shared->wanted = count == wanted ? 0 : wanted;
        }
        wanted -= count;
    }
}

/* Selects the `wanted` that stand highest, or all if there are fewer. */
DEVICE selection logits_select(const logits_row &row, int wanted)
{
    const sampler_shared *shared = sampler_memory();
    selection top = {logits_floor(row, wanted), 0};
    NO_UNROLL
    for (int shift = 56; wanted > 0; shift -= 8) {
        count_digits(row, top, shift);
        if (threadIdx.x < WARP)
            choose_digit(wanted);
        __syncthreads();
        top.least |= (uint64_t)shared->digit << shift;
        top.floor = fmaxf(top.floor, value_of(MAX_OF(top.least >> 32, key_of(-INFINITY))));
        wanted = shared->wanted;
    }
    return top;
}

/* Lists the selected tokens in no order, and returns how many they are. */
DEVICE int logits_list(const logits_row &row, selection top, int32_t *tokens)
{
    int *found = &sampler_memory()->found;
    if (threadIdx.x == 0)
        *found = 0;
    __syncthreads();
    FOR_RUNS (run, row) {
        if (!(row.maxima[run] >= top.floor))
            continue;
        float values[LANE_TOKENS];
        run_load(values, row, run);
        UNROLL
        for (int i = 0; i < LANE_TOKENS; i++) {
            if (values[i] >= top.floor && standing_of(values[i], lane_token(run, i)) >= top.least)
                tokens[atomicAdd(found, 1)] = lane_token(run, i);
        }
    }
    __syncthreads();
    return *found;
}

/* Puts the highest first. This is the bitonic network whose comparisons all point one way, so
 * places past the end are simply left out. */
DEVICE void logits_sort(const logits_row &row, int32_t *tokens, int count)
{
    for (int size = 2; size < 2 * count; size *= 2) {
        for (int half = size / 2; half > 0; half /= 2) {
            for (int at = threadIdx.x; at < count; at += blockDim.x) {
                const int other = at ^ (2 * half == size ? size - 1 : half);
                if (other < at || other >= count)
                    continue;
                const int a = tokens[at], b = tokens[other];
                if (standing_of(row.values[a], a) < standing_of(row.values[b], b)) {
                    tokens[at] = b;
                    tokens[other] = a;
                }
            }
            __syncthreads();
        }
    }
}
