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

enum {
    LARGEST_HEAP = 1024 /* for a larger top_k, bisection is quicker */
};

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

static uint64_t bits_of_block(const struct race *race, int block)
{
    return random_at(race->key, ~(uint64_t)block);
}

/* No token of the block does better. */
static double bound_of_block(const struct race *race, int block)
{
    return score_of(race, race->logits->maxima[block]) + noise_bound(bits_of_block(race, block)) +
           __builtin_ctz(LOGITS_BLOCK) * M_LN2;
}

/* No lower logit takes the lead with that much noise. */
static float logit_to_lead(const struct race *race, double noise)
{
    double logit = race->logits->maximum + (race->best - noise) / race->coldness;
    return logit > race->lowest ? (float)logit : race->lowest;
}

/* The least of n exponential times is an exponential time over n, and any token is as likely to
 * have it. The others come an exponential time later. So one number settles most blocks. */
static void run_block(struct race *race, int block)
{
    const struct logits *logits = race->logits;
    const uint64_t block_bits = bits_of_block(race, block);
    const double least_time = exponential(block_bits) / LOGITS_BLOCK;
    const double most_noise = -numeric_log(least_time);
    const int first = block * LOGITS_BLOCK;

    float needed = logit_to_lead(race, most_noise);
    for (int token = first; logits->maxima[block] >= needed; token++) {
        token = logits_next(logits, block, token, needed);
        if (token == logits_block_end(logits, block))
            break;

        double score = score_of(race, logits->values[token]);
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
            needed = logit_to_lead(race, most_noise);
        }
    }
}

/* The most promising block goes first, so that it rules out as many as can be. */
static int run_race(struct race race)
{
    int promising = 0;
    double highest = -INFINITY;
    for (int block = 0; block < logits_blocks(race.logits); block++) {
        double bound = bound_of_block(&race, block);
        promising = bound > highest ? block : promising;
        highest = MAX_OF(highest, bound);
    }

    race.best = -INFINITY;
    run_block(&race, promising);
    for (int block = 0; block < logits_blocks(race.logits); block++) {
        if (block != promising && bound_of_block(&race, block) > race.best)
            run_block(&race, block);
    }
    return race.winner;
}

/* Denormals count as zero here. */
static float just_above(float value)
{
    return value == 0 ? FLT_MIN : nextafterf(value, INFINITY);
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

/* A token passes a filter if those above it weigh less than the limit. */
struct filter {
    const struct logits *logits;
    float temperature; /* at which they are weighed; at 0, each counts as 1 */
    double limit;
};

static bool passes(struct filter filter, float logit)
{
    if (filter.temperature == 0)
        return logits_count_above(filter.logits, logit) < filter.limit;
    float above = just_above(logit);
    return logits_masses(filter.logits, filter.temperature, above, INFINITY).from_lowest <
           filter.limit;
}

/* The lowest logit from `lowest` up that passes. */
static float bisect(struct filter filter, float lowest)
{
    int64_t inside = key_of(filter.logits->maximum);
    for (int64_t outside = key_of(lowest) - 1; inside - outside > 1;) {
        int64_t middle = outside + (inside - outside) / 2;
        if (passes(filter, value_of(middle)))
            inside = middle;
        else
            outside = middle;
    }
    return value_of(inside);
}

/* The lowest logit that min_p and top_k let through. */
static float lowest_before_top_p(const struct logits *logits, const struct sampling *sampling)
{
    float lowest = -FLT_MAX;
    if (sampling->min_p > 0) {
        double gap = sampling->temperature * numeric_log(sampling->min_p);
        lowest = (float)fmax(logits->maximum + fmin(gap, 0), lowest);
    }
    if (sampling->top_k == 0 || sampling->top_k >= logits->count)
        return lowest;
    if (sampling->top_k > LARGEST_HEAP)
        return bisect((struct filter){logits, .limit = sampling->top_k}, lowest);

    struct token_value top[LARGEST_HEAP];
    logits_top(logits, sampling->top_k, top);
    return fmaxf(lowest, top[0].value);
}

int draw_token(const struct logits *logits, const struct sampling *sampling, int index)
{
    const float temperature = sampling->temperature;
    struct race race = {logits, random_at(sampling->seed, index), 1.0 / temperature,
                        lowest_before_top_p(logits, sampling)};
    int winner = run_race(race);
    if (sampling->top_p >= 1)
        return winner;

    /* A winner outside the nucleus rules out all that are no likelier, and the rest race again with
     * the same times. That takes about 1 + log(1 / top_p) rounds. */
    struct masses masses =
        logits_masses(logits, temperature, race.lowest, just_above(logits->values[winner]));
    struct filter nucleus = {logits, temperature, sampling->top_p * masses.from_lowest};
    for (bool inside = masses.from_higher < nucleus.limit; !inside;) {
        race.lowest = just_above(logits->values[winner]);
        winner = run_race(race);
        inside = passes(nucleus, logits->values[winner]);
    }
    return winner;
}

float draw_lowest(const struct logits *logits, const struct sampling *sampling)
{
    const float lowest = lowest_before_top_p(logits, sampling);
    if (sampling->top_p >= 1)
        return lowest;
    const double mass = logits_masses(logits, sampling->temperature, lowest, INFINITY).from_lowest;
    return bisect((struct filter){logits, sampling->temperature, sampling->top_p * mass}, lowest);
}
