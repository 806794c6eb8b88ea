/* Sampling by the Gumbel-max trick: each token's noise is a pure function of the seed, the
 * output's index and the token's id. Filters run in vLLM's order: temperature, top-k, top-p. */
#include "backend/cpu/sampler.h"

#include <float.h>
#include <math.h>

#include "base/numeric.h"
#include "base/random.h"

enum {
    BLOCK = 1024, /* logits that are searched, or summed in float32, at a time */
    DIGIT_BITS = 11,
    DIGITS = 1 << DIGIT_BITS,
};

static int pad(float *values, int count)
{
    for (; count % CELL != 0; count++)
        values[count] = -INFINITY;
    return count;
}

/* The first of the most likely tokens. */
static int most_likely(struct logits logits)
{
    int padded = ROUND_UP(logits.count, CELL);
    float best = -INFINITY;
    int best_block = 0;
    for (int first = 0; first < padded; first += BLOCK) {
        float maximum =
            logits.kernels->maximum(logits.values + first, MIN_OF(padded - first, BLOCK));
        if (maximum > best) {
            best = maximum;
            best_block = first;
        }
    }
    for (int token = best_block; token < logits.count; token++) {
        if (logits.values[token] == best)
            return token;
    }
    return 0;
}

/* Maps floats to unsigned numbers of the same order. */
static uint32_t sort_key(float value)
{
    uint32_t bits = float_to_bits(value + 0.0f);
    return bits ^ (bits >> 31 ? 0xffffffff : 0x80000000);
}

/* Masses are whole numbers, so that their sums are exact in any order. */
static uint64_t mass_of(const float *weights, int index)
{
    if (!weights)
        return 1;
    return weights[index] <= 1 ? (uint64_t)(int64_t)(weights[index] * 0x1p38f) : 0;
}

/* The largest floor such that the values from it up have a mass of `wanted`, by radix selection.
 * Without `weights`, each value has a mass of 1. */
static float find_floor(const float *values, const float *weights, int count, uint64_t wanted)
{
    uint32_t key = 0;
    uint32_t known = 0;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint64_t masses[DIGITS] = {0};
        for (int i = 0; i < count; i++) {
            uint32_t candidate = sort_key(values[i]);
            if ((candidate & known) == key)
                masses[candidate >> shift & (DIGITS - 1)] += mass_of(weights, i);
        }
        uint32_t digit = DIGITS - 1;
        for (; digit > 0 && masses[digit] < wanted; digit--)
            wanted -= masses[digit];
        key |= digit << shift;
        known = 0xffffffff << shift;
    }
    return float_from_bits(key ^ (key >> 31 ? 0x80000000 : 0xffffffff));
}

/* The lowest logit that top-k and top-p let through. */
static float filter(struct logits logits, struct sampling sampling, float maximum)
{
    float lowest = -INFINITY;
    if (sampling.top_k > 0 && sampling.top_k < logits.count)
        lowest = find_floor(logits.values, NULL, logits.count, sampling.top_k);
    if (sampling.top_p >= 1)
        return lowest;

    float *kept = logits.scratch;
    float *weights = kept + ROUND_UP(logits.count, CELL);
    int count = 0;
    for (int token = 0; token < logits.count; token++) {
        kept[count] = logits.values[token];
        count += logits.values[token] >= lowest;
    }
    float scale = (float)fmin(M_LOG2E / sampling.temperature, FLT_MAX);
    logits.kernels->exponentiate(weights, kept, pad(kept, count), maximum, scale);

    uint64_t total = 0;
    for (int i = 0; i < count; i++)
        total += mass_of(weights, i);
    uint64_t wanted = (uint64_t)ceil((double)total * sampling.top_p);
    return find_floor(kept, weights, count, MIN_OF(MAX_OF(wanted, 1), total));
}

static double gumbel(uint64_t bits)
{
    double uniform = ((double)(bits >> 12) + 0.5) * 0x1p-52;
    return -numeric_log(-numeric_log(1 - uniform));
}

static int draw(struct logits logits, const struct step_output *output, int favorite)
{
    float maximum = logits.values[favorite];
    float lowest = filter(logits, output->sampling, maximum);
    double coldness = 1.0 / output->sampling.temperature;
    uint64_t key = random_at(output->sampling.seed, (uint64_t)output->index);

    int winner = favorite;
    double best = gumbel(random_at(key, favorite));
    for (int token = 0; token < logits.count; token++) {
        if (!(logits.values[token] >= lowest))
            continue;

        /* The leading zeros bound the noise, which spares nearly every token its logarithms. */
        double score = ((double)logits.values[token] - maximum) * coldness;
        uint64_t bits = random_at(key, token);
        if (score + (__builtin_clzll(bits | 1) + 1) * M_LN2 < best)
            continue;
        score += gumbel(bits);
        if (score > best) {
            best = score;
            winner = token;
        }
    }
    return winner;
}

static double log_sum_exp(struct logits logits, float maximum)
{
    int padded = ROUND_UP(logits.count, CELL);
    double sum = 0;
    for (int first = 0; first < padded; first += BLOCK)
        sum += logits.kernels->exponentiate(logits.scratch, logits.values + first,
                                            MIN_OF(padded - first, BLOCK), maximum, (float)M_LOG2E);
    return sum >= 1 ? maximum + numeric_log(sum) : NAN;
}

/* Leaves logits in `top`. Of equal ones, the lower id comes first. */
static void find_top(struct logits logits, int wanted, struct scored_token *result)
{
    struct token_logprob *top = result->top;
    for (int token = 0; wanted > 0 && token < logits.count; token++) {
        float logit = logits.values[token];
        if (result->top_count == wanted && !(logit > top[wanted - 1].logprob))
            continue;
        result->top_count += result->top_count < wanted;
        int at = result->top_count - 1;
        for (; at > 0 && logit > top[at - 1].logprob; at--)
            top[at] = top[at - 1];
        top[at] = (struct token_logprob){token, logit};
    }
}

static float logprob_of(float logit, double normalizer)
{
    return (float)fmax(logit - normalizer, -FLT_MAX);
}

void sampler_run(struct logits logits, const struct step_output *output,
                 struct scored_token *result)
{
    pad(logits.values, logits.count);
    int favorite = most_likely(logits);
    *result = (struct scored_token){.token = output->target,
                                    .broken = !isfinite(logits.values[favorite])};
    if (output->target == TOKEN_TO_DRAW)
        result->token =
            output->sampling.temperature > 0 ? draw(logits, output, favorite) : favorite;
    if (output->logprobs == NO_LOGPROBS)
        return;

    double normalizer = log_sum_exp(logits, logits.values[favorite]);
    float chosen = logits.values[result->token];
    result->logprob = logprob_of(chosen, normalizer);
    int above = 0;
    for (int token = 0; token < logits.count; token++)
        above += logits.values[token] > chosen;
    result->rank = above + 1;

    find_top(logits, output->logprobs, result);
    for (int i = 0; i < result->top_count; i++)
        result->top[i].logprob = logprob_of(result->top[i].logprob, normalizer);
}
