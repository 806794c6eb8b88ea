/* The rate of a step is its expected tokens over its seconds. The likeliest drafts are taken, down
 * to the chance that gives the best rate. */
#include "engine/payoff.h"

#include <math.h>

enum {
    CHANCE_LEVELS = 64,
    TRIAL_STEPS = 16,
    MOST_DOUBLINGS = 6, /* of those, by trials in vain */
};

static const struct octave unknown_octave = {0.3, 0.1};
static const double drift_variance = 2e-5; /* of a slope, in each step */
static const double noise_variance = 0.01; /* in the base-2 logarithm of two steps' ratio */
static const double least_slope = 0.02, most_slope = 1.1;
static const double least_gain = 1.03; /* since the estimates are noisy */

struct payoff payoff_create(void)
{
    struct payoff payoff = {0};
    for (int i = 0; i < OCTAVES; i++)
        payoff.octaves[i] = unknown_octave;
    return payoff;
}

/* How much of an octave lies below the base-2 logarithm of some rows. The last has no end. */
static double part_of(int octave, double height)
{
    return fmax(octave + 1 < OCTAVES ? fmin(height - octave, 1) : height - octave, 0);
}

/* The time of a step, over that with one row. A slope is taken as steeper the less it is known, so
 * that no draft is taken for a gain that may be noise. */
static double cost_of(const struct payoff *payoff, int rows)
{
    const double height = log2(rows);
    double doublings = 0;
    for (int i = 0; i < OCTAVES; i++) {
        const struct octave octave = payoff->octaves[i];
        doublings += (octave.slope + sqrt(octave.variance) / 2) * part_of(i, height);
    }
    return exp2(doublings);
}

static int rows_of(struct step_timing step)
{
    return step.sequences + step.drafts;
}

/* A Kalman filter for each slope. The system may have interrupted a step, so a wild surprise counts
 * as a mild one, and makes nothing more certain. */
static void compare(struct payoff *payoff, struct step_timing before, struct step_timing after)
{
    double parts[OCTAVES];
    double surprise = log2(after.seconds / before.seconds), variance = noise_variance;
    for (int i = 0; i < OCTAVES; i++) {
        parts[i] = part_of(i, log2(rows_of(after))) - part_of(i, log2(rows_of(before)));
        surprise -= parts[i] * payoff->octaves[i].slope;
        variance += parts[i] * parts[i] * payoff->octaves[i].variance;
    }
    const bool is_wild = fabs(surprise) > 2 * sqrt(variance);
    if (is_wild)
        surprise = copysign(2 * sqrt(variance), surprise);

    for (int i = 0; i < OCTAVES; i++) {
        struct octave *octave = &payoff->octaves[i];
        const double gain = octave->variance * parts[i] / variance;
        octave->slope = fmin(fmax(octave->slope + gain * surprise, least_slope), most_slope);
        octave->variance *= is_wild ? 1 : 1 - gain * parts[i];
    }
}

static void average_in(double *mean, double sample)
{
    *mean = *mean > 0 ? *mean + (fmin(sample, 2 * *mean) - *mean) / 4 : sample;
}

static bool is_trial_due(const struct payoff *payoff)
{
    return payoff->steady_steps >= TRIAL_STEPS << payoff->vain_trials;
}

static void count_steady_steps(struct payoff *payoff, struct step_timing step)
{
    const int rows = rows_of(step), last_rows = step.sequences + payoff->last.drafts;
    const bool has_changed = 4 * abs(rows - last_rows) >= MAX_OF(rows, last_rows);
    const bool is_quiet = payoff->last.drafts == 0;
    if (is_trial_due(payoff) && (step.drafts > 0 || !is_quiet)) {
        payoff->trials++;
        payoff->vain_trials = MIN_OF(payoff->vain_trials + is_quiet, MOST_DOUBLINGS);
        payoff->steady_steps = 0;
        return;
    }
    if (step.drafts > 0 && !is_quiet)
        payoff->vain_trials = 0;
    payoff->steady_steps = has_changed ? 0 : payoff->steady_steps + !is_trial_due(payoff);
}

void payoff_record(struct payoff *payoff, struct step_timing step)
{
    const struct step_timing last = payoff->last;
    for (struct octave *octave = payoff->octaves; octave < payoff->octaves + OCTAVES; octave++)
        octave->variance = fmin(octave->variance + drift_variance, unknown_octave.variance);

    if (step.prompt_tokens == 0 && step.seconds > 0) {
        if (last.prompt_tokens == 0 && last.seconds > 0 && last.sequences == step.sequences &&
            last.drafts != step.drafts)
            compare(payoff, last, step);
        average_in(&payoff->row_seconds, step.seconds / cost_of(payoff, rows_of(step)));
        count_steady_steps(payoff, step);
    }
    payoff->last = step;
}

void payoff_record_round(struct payoff *payoff, double seconds)
{
    average_in(&payoff->round_seconds, seconds);
}

static int level_of(double chance)
{
    return MIN_OF((int)(chance * CHANCE_LEVELS), CHANCE_LEVELS - 1);
}

/* Octaves whose cost is not known are entered one at a time. */
static int most_rows(const struct payoff *payoff, int sequences)
{
    int octave = (int)log2(sequences);
    while (octave < OCTAVES && payoff->octaves[octave].variance < unknown_octave.variance / 2)
        octave++;
    return 2 * MAX_OF(1 << octave, sequences);
}

/* The lowest level of chance that is worth taking, or CHANCE_LEVELS if none is. */
static int find_best_level(const struct payoff *payoff, int sequences, const struct offer *offers,
                           int count)
{
    struct level {
        int rows, rounds;
        double tokens;
    } levels[CHANCE_LEVELS] = {0}, taken = {sequences, 0, sequences};
    for (const struct offer *offer = offers; offer < offers + count; offer++) {
        for (int i = 0; i < offer->count; i++) {
            struct level *level = &levels[level_of(offer->chances[i])];
            *level = (struct level){level->rows + 1, MAX_OF(level->rounds, i + 1),
                                    level->tokens + offer->chances[i]};
        }
    }

    double best_rate = least_gain * sequences / (payoff->row_seconds * cost_of(payoff, sequences));
    int best = CHANCE_LEVELS;
    const int most = most_rows(payoff, sequences);
    for (int i = CHANCE_LEVELS - 1; i > 0 && taken.rows + levels[i].rows <= most; i--) {
        if (levels[i].rows == 0)
            continue;
        taken = (struct level){taken.rows + levels[i].rows, MAX_OF(taken.rounds, levels[i].rounds),
                               taken.tokens + levels[i].tokens};
        const double rate = taken.tokens / (payoff->row_seconds * cost_of(payoff, taken.rows) +
                                            taken.rounds * payoff->round_seconds);
        best = rate > best_rate ? i : best;
        best_rate = fmax(best_rate, rate);
    }
    return best;
}

/* No drafts, twice the rows, and half of them, in turn; or else a few drafts. */
static int trial_depth(int trial, int best, bool any_pays)
{
    if (!any_pays)
        return 1 + 2 * (trial % 3 == 2);
    const int depths[] = {0, 2 * best + 1, (best - 1) / 2, 2 * best + 1};
    return depths[trial % COUNT_OF(depths)];
}

void payoff_choose(const struct payoff *payoff, int sequences, struct offer *offers, int count)
{
    if (count == 0)
        return;

    /* Prompts keep the arithmetic busy, and those of the last step will likely go on. */
    const bool is_idle = payoff->row_seconds > 0 && payoff->last.prompt_tokens == 0;
    const int level = is_idle ? find_best_level(payoff, sequences, offers, count) : CHANCE_LEVELS;

    /* A draft model that has been resting must first read each sequence that it is tried on. */
    const bool any_pays = level < CHANCE_LEVELS;
    const int tried = any_pays || payoff->round_seconds == 0 ? count : DIVIDE_UP(count, 4);
    for (struct offer *offer = offers; offer < offers + count; offer++) {
        offer->taken = 0;
        while (offer->taken < offer->count && level_of(offer->chances[offer->taken]) >= level)
            offer->taken++;
        if (is_idle && is_trial_due(payoff) && offer < offers + tried)
            offer->taken =
                MIN_OF(trial_depth(payoff->trials, offer->taken, any_pays), offer->count);
    }
}
