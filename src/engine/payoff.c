/* The rate of a step is its expected tokens over its seconds. A draft raises it if its chance, over
 * the time of its row, is above that rate; so a few rounds of taking just those find the best. */
#include "engine/payoff.h"

#include <math.h>

enum {
    SEARCH_ROUNDS = 4,
    FIRST_TRIAL_STEPS = 32,
    MOST_DOUBLINGS = 5,
    TRIAL_DRAFTS = 4,
};

static const double slope_memory = 0.97; /* of the evidence, from one step to the next */
static const double least_gain = 1.03;   /* since the estimates are noisy */

/* Of a step's time for each sequence: what a draft is taken to cost at first, and at least. */
static const double first_share = 0.15, least_share = 0.02;

/* A step that the system interrupted moves it no more than one that took twice as long. */
static void average_in(double *mean, double sample)
{
    *mean = *mean > 0 ? *mean + (fmin(sample, 2 * *mean) - *mean) / 4 : sample;
}

static void measure_slope(struct payoff *payoff, struct step_timing step)
{
    const struct step_timing last = payoff->last;
    payoff->covariance *= slope_memory;
    payoff->variance *= slope_memory;
    const double rows = step.drafts - last.drafts;
    const bool compares = rows != 0 && last.sequences == step.sequences && last.prompt_tokens == 0;
    if (compares) {
        const double most = fabs(rows) * fmin(step.seconds, last.seconds);
        payoff->covariance += rows * fmax(fmin(step.seconds - last.seconds, most), -most);
        payoff->variance += rows * rows;
    }

    const double each = step.seconds / (step.sequences + step.drafts);
    if (compares)
        payoff->row_seconds = payoff->covariance / payoff->variance;
    else if (payoff->row_seconds == 0)
        payoff->row_seconds = first_share * each;
    payoff->row_seconds = fmin(fmax(payoff->row_seconds, least_share * each), each);
}

static int steps_until_trial(const struct payoff *payoff)
{
    return FIRST_TRIAL_STEPS << payoff->vain_trials;
}

void payoff_record(struct payoff *payoff, struct step_timing step)
{
    if (step.drafts == 0) {
        payoff->quiet_steps = MIN_OF(payoff->quiet_steps + 1, steps_until_trial(payoff));
    } else {
        const bool was_trial = payoff->quiet_steps == steps_until_trial(payoff);
        payoff->vain_trials = was_trial ? MIN_OF(payoff->vain_trials + 1, MOST_DOUBLINGS) : 0;
        payoff->quiet_steps = 0;
    }

    if (step.prompt_tokens == 0) {
        measure_slope(payoff, step);
        const double rest = step.seconds - payoff->row_seconds * (step.sequences + step.drafts);
        average_in(&payoff->fixed_seconds, fmax(rest, step.seconds / 16));
    }
    payoff->last = step;
}

void payoff_record_round(struct payoff *payoff, double seconds)
{
    average_in(&payoff->round_seconds, seconds);
}

/* The offers, beside rows that are certain to be of use. */
struct market {
    const struct payoff *payoff;
    int rows;
    struct offer *offers;
    int count;
};

/* Takes the drafts, to some depth, that would raise a rate. Returns the rate with them. */
static double take(const struct market *market, int depth, double rate)
{
    const struct payoff *payoff = market->payoff;
    double tokens = market->rows;
    int rows = market->rows, rounds = 0;
    for (struct offer *offer = market->offers; offer < market->offers + market->count; offer++) {
        for (offer->taken = 0; offer->taken < MIN_OF(offer->count, depth) &&
                               offer->chances[offer->taken] > rate * payoff->row_seconds;
             offer->taken++)
            tokens += offer->chances[offer->taken];
        rows += offer->taken;
        rounds = MAX_OF(rounds, offer->taken);
    }
    return tokens /
           (payoff->fixed_seconds + rows * payoff->row_seconds + rounds * payoff->round_seconds);
}

void payoff_choose(const struct payoff *payoff, int sequences, struct offer *offers, int count)
{
    if (count == 0 || payoff->row_seconds == 0)
        return;

    /* The prompts that the last step had will likely go on. */
    const struct market market = {payoff, sequences + payoff->last.prompt_tokens, offers, count};
    const double plain = take(&market, 0, 0);
    int deepest = 0;
    for (int i = 0; i < count; i++)
        deepest = MAX_OF(deepest, offers[i].count);

    double best = least_gain * plain;
    int best_depth = 0;
    for (int depth = payoff->round_seconds > 0 ? 1 : deepest; depth <= deepest; depth++) {
        double rate = plain;
        for (int round = 0; round < SEARCH_ROUNDS; round++)
            rate = fmax(rate, take(&market, depth, rate));
        best_depth = rate > best ? depth : best_depth;
        best = fmax(best, rate);
    }
    take(&market, best_depth, best);

    if (best_depth == 0 && payoff->quiet_steps == steps_until_trial(payoff))
        offers[0].taken = MIN_OF(offers[0].count, TRIAL_DRAFTS);
}
