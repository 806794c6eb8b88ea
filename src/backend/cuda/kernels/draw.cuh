/* The race of cpu/draw.c, with its random numbers, run by a block. The logits' maximum is finite,
 * and the temperature above 0. */
#pragma once

#include "backend/cuda/kernels/logits.cuh"

/* As in base/random.h. */
DEVICE uint64_t mix_bits(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return bits ^ (bits >> 31);
}

DEVICE uint64_t bits_at(uint64_t key, uint64_t counter)
{
    return mix_bits(mix_bits(key) + (counter + 1) * 0x9e3779b97f4a7c15u);
}

DEVICE double exponential(uint64_t bits)
{
    return -log(1 - ((double)(bits >> 12) + 0.5) * 0x1p-52);
}

struct race {
    uint64_t key;
    double coldness;
    float lowest; /* the logit that it takes to enter */
    int favorite;
    float *hopes; /* shared: for each run, a score that none of its tokens beats */
};

/* The least time in a run, and the token that has it. The others come an exponential time later. */
struct head_start {
    double time;
    int token;
};

struct leader {
    double score; /* log(probability / time), but for a constant */
    int token;
};

DEVICE head_start head_start_of(const race &r, int run)
{
    const uint64_t bits = bits_at(r.key, ~(uint64_t)run);
    return {exponential(bits) / LOGITS_RUN, run * LOGITS_RUN + (int)(bits % LOGITS_RUN)};
}

DEVICE double score_of(const logits_row &row, const race &r, float logit)
{
    return logit >= r.lowest ? ((double)logit - row.maximum) * r.coldness : -INFINITY;
}

DEVICE leader run_token(const logits_row &row, const race &r, head_start start, int token)
{
    const double delay = token == start.token ? 0 : exponential(bits_at(r.key, token));
    return {score_of(row, r, row.values[token]) - log(start.time + delay), token};
}

DEVICE leader better_of(leader a, leader b)
{
    return b.score > a.score || (b.score == a.score && b.token < a.token) ? b : a;
}

DEVICE leader warp_leader(leader own)
{
    UNROLL
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        own = better_of(own, {__shfl_xor_sync(ALL_LANES, own.score, distance),
                              __shfl_xor_sync(ALL_LANES, own.token, distance)});
    return own;
}

DEVICE leader block_leader(leader own)
{
    sampler_shared *shared = sampler_memory();
    own = warp_leader(own);
    __syncthreads();
    if (threadIdx.x % WARP == 0) {
        shared->sums[threadIdx.x / WARP] = own.score;
        shared->counts[threadIdx.x / WARP] = own.token;
    }
    __syncthreads();
    const int warp = threadIdx.x % WARP % (blockDim.x / WARP);
    return warp_leader({shared->sums[warp], shared->counts[warp]});
}

/* The favorite and the tokens with a head start go first. One of them is nearly always close to the
 * winner, which rules out most runs. */
DEVICE leader run_heats(const logits_row &row, const race &r)
{
    leader best = {-INFINITY, r.favorite};
    for (int run = threadIdx.x; run < row.runs; run += blockDim.x) {
        const head_start start = head_start_of(r, run);
        const double noise = -log(start.time);
        r.hopes[run] = (float)(score_of(row, r, row.maxima[run]) + noise);
        if (start.token < row.count)
            best =
                better_of(best, {score_of(row, r, row.values[start.token]) + noise, start.token});
        if (run == r.favorite / LOGITS_RUN)
            best = better_of(best, run_token(row, r, start, r.favorite));
    }
    return block_leader(best);
}

DEVICE int run_race(const logits_row &row, const race &r)
{
    leader best = run_heats(row, r);
    const float to_beat = (float)best.score;
    FOR_RUNS (run, row) {
        if (r.hopes[run] < to_beat)
            continue;
        const head_start start = head_start_of(r, run);
        const double most_noise = -log(start.time);

        float values[LANE_TOKENS];
        run_load(values, row, run);
        uint32_t hopeful = 0;
        UNROLL
        for (int i = 0; i < LANE_TOKENS; i++)
            hopeful |= (score_of(row, r, values[i]) + most_noise >= best.score) << i;
        for (; hopeful; hopeful &= hopeful - 1)
            best = better_of(best, run_token(row, r, start, lane_token(run, __ffs(hopeful) - 1)));
    }
    return block_leader(best).token;
}

/* The lowest logit that min_p and top_k let through. */
DEVICE float lowest_before_top_p(const logits_row &row, const sampling &settings)
{
    float lowest = -FLT_MAX;
    if (settings.min_p > 0) {
        const double gap = settings.temperature * log((double)settings.min_p);
        lowest = (float)fmax(row.maximum + fmin(gap, 0.0), (double)lowest);
    }
    if (settings.top_k == 0 || settings.top_k >= row.count)
        return lowest;
    return fmaxf(lowest, logits_select(row, settings.top_k).floor);
}

/* What the filters let through: the logits from `lowest` up, above which lies less than `mass`. */
struct nucleus {
    float temperature, lowest;
    double mass; /* infinite without top_p */
};

DEVICE nucleus nucleus_of(const logits_row &row, const sampling &settings)
{
    nucleus n = {settings.temperature, lowest_before_top_p(row, settings), INFINITY};
    if (settings.top_p < 1)
        n.mass = settings.top_p * logits_mass(row, n.temperature, n.lowest);
    return n;
}

DEVICE bool nucleus_holds(const logits_row &row, const nucleus &n, float logit)
{
    return n.mass == INFINITY || logit >= row.maximum ||
           logits_mass(row, n.temperature, just_above(logit)) < n.mass;
}

/* The lowest logit that can be drawn, by bisection. */
DEVICE float nucleus_edge(const logits_row &row, const nucleus &n)
{
    if (n.mass == INFINITY)
        return n.lowest;
    uint32_t inside = key_of(row.maximum);
    for (uint32_t outside = key_of(n.lowest) - 1; inside - outside > 1;) {
        const uint32_t middle = outside + (inside - outside) / 2;
        if (nucleus_holds(row, n, value_of(middle)))
            inside = middle;
        else
            outside = middle;
    }
    return value_of(inside);
}

/* A winner outside the nucleus rules out all that are no likelier, and the rest race again with the
 * same times. */
DEVICE int draw_token(const logits_row &row, const nucleus &n, race r)
{
    for (;;) {
        const int winner = run_race(row, r);
        if (nucleus_holds(row, n, row.values[winner]))
            return winner;
        r.lowest = just_above(row.values[winner]);
    }
}
