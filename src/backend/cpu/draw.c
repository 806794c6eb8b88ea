/* Sampling as a race, which is the Gumbel-max trick: each token has an exponential time, and the
 * one with the least time / probability wins. A time is a pure function of the seed, the output's
 * index and the token's id, so a draft model can share the draw.
 *
 * Nothing here sorts the vocabulary, or makes a random number for every token. */
#include "backend/cpu/draw.h"

#include <float.h>
#include <math.h>

#include "base/numeric.h"
#include "base/random.h"

static double exponential(uint64_t bits)
{
    return -numeric_log(1 - ((double)(bits >> 12) + 0.5) * 0x1p-52);
}

/* At least -log(exponential(bits)), without a logarithm. */
static double noise_bound(uint64_t bits)
{
    return (__builtin_clzll(bits | 1) + 1) * M_LN2;
}

struct race {
    const struct logits *logits;
    uint64_t key;
    double coldness;
    float lowest; /* the logit that it takes to enter */
    int winner;
    double best; /* the winner's log(probability / time), but for a constant */
};

static double score_of(const struct race *race, float logit)
{
    return logit >= race->lowest ? ((double)logit - race->logits->maximum) * race->coldness
                                 : -INFINITY;
}

/* The least of n exponential times is an exponential time over n, and any token is as likely to
 * have it. The others come an exponential time later. So one number settles most blocks. */
static void run_block(struct race *race, int block)
{
    double top_score = score_of(race, race->logits->maxima[block]);
    uint64_t block_bits = random_at(race->key, ~(uint64_t)block);
    if (top_score + noise_bound(block_bits) + __builtin_ctz(LOGITS_BLOCK) * M_LN2 <= race->best)
        return;
    double least_time = exponential(block_bits) / LOGITS_BLOCK;
    double most_noise = -numeric_log(least_time);
    if (top_score + most_noise <= race->best)
        return;

    int first = block * LOGITS_BLOCK;
    for (int token = first; token < logits_block_end(race->logits, block); token++) {
        double score = score_of(race, race->logits->values[token]);
        if (score + most_noise <= race->best)
            continue;

        double time = least_time;
        if (token != first + (int)(block_bits % LOGITS_BLOCK)) {
            uint64_t bits = random_at(race->key, token);
            if (score + noise_bound(bits) <= race->best)
                continue;
            time += exponential(bits);
        }
        score -= numeric_log(time);
        if (score > race->best) {
            race->best = score;
            race->winner = token;
        }
    }
}

static int run_race(struct race race)
{
    race.best = -INFINITY;
    for (int block = 0; block < logits_blocks(race.logits); block++)
        run_block(&race, block);
    return race.winner;
}

/* The lowest logit that min_p and top_k let through. */
static float lowest_before_top_p(const struct logits *logits, const struct sampling *sampling)
{
    float lowest = -FLT_MAX;
    if (sampling->min_p > 0) {
        double gap = sampling->temperature * numeric_log(sampling->min_p);
        lowest = (float)fmax(logits->maximum + fmin(gap, 0), lowest);
    }
    if (sampling->top_k > 0 && sampling->top_k < logits->count) {
        struct token_value *top = (struct token_value *)logits->work;
        logits_top(logits, sampling->top_k, top);
        lowest = fmaxf(lowest, top[0].value);
    }
    return lowest;
}

/* Denormals count as zero here. */
static float just_above(float value)
{
    return value == 0 ? FLT_MIN : nextafterf(value, INFINITY);
}

/* A token passes top_p if those above it have less than this mass. */
static double nucleus_mass(const struct logits *logits, const struct sampling *sampling,
                           float lowest)
{
    logits_weigh(logits, sampling->temperature, lowest);
    return sampling->top_p * logits_mass(logits, lowest);
}

int draw_token(const struct logits *logits, const struct sampling *sampling, int index)
{
    struct race race = {logits, random_at(sampling->seed, index), 1.0 / sampling->temperature,
                        lowest_before_top_p(logits, sampling)};
    if (sampling->top_p >= 1)
        return run_race(race);

    /* A winner outside the nucleus rules out all that are no likelier, and the rest race again with
     * the same times. That takes about 1 + log(1 / top_p) rounds. */
    double nucleus = nucleus_mass(logits, sampling, race.lowest);
    for (;;) {
        int winner = run_race(race);
        race.lowest = just_above(logits->values[winner]);
        if (logits_mass(logits, race.lowest) < nucleus)
            return winner;
    }
}

/* Maps floats to numbers of the same order, and back. */
static int64_t key_of(float value)
{
    int64_t magnitude = float_to_bits(fabsf(value));
    return value < 0 ? -magnitude : magnitude;
}

static float value_of(int64_t key)
{
    return key < 0 ? -float_from_bits((uint32_t)-key) : float_from_bits((uint32_t)key);
}

float draw_lowest(const struct logits *logits, const struct sampling *sampling)
{
    float lowest = lowest_before_top_p(logits, sampling);
    if (sampling->top_p >= 1)
        return lowest;

    double nucleus = nucleus_mass(logits, sampling, lowest);
    int64_t inside = key_of(logits->maximum);
    for (int64_t outside = key_of(lowest) - 1; inside - outside > 1;) {
        int64_t middle = outside + (inside - outside) / 2;
        if (logits_mass(logits, just_above(value_of(middle))) < nucleus)
            inside = middle;
        else
            outside = middle;
    }
    return value_of(inside);
}
