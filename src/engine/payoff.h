/* Decides how many drafts are worth checking, from their chances and from measured times. It takes
 * those that give a step the most tokens for each second. So drafts are many for one stream whose
 * step waits for memory, and few or none once the batch keeps the arithmetic busy. */
#pragma once

#include "engine/engine.h"

/* A step that has ended. */
struct step_timing {
    int sequences, drafts; /* that decode */
    int prompt_tokens;
    double seconds;
};

/* Starts as `{0}`. */
struct payoff {
    /* A step takes `fixed_seconds` and some time for each row. That time is the slope between
     * neighbouring steps that differ only in their drafts, so a growing context does not bias it.
     */
    double fixed_seconds, row_seconds;
    double covariance, variance;
    struct step_timing last;

    double round_seconds; /* in which a draft model makes one draft for each sequence */
    int quiet_steps;      /* since the last with drafts */
    int vain_trials;      /* of drafts that did not seem to pay */
};

void payoff_record(struct payoff *payoff, struct step_timing step);
void payoff_record_round(struct payoff *payoff, double seconds);

/* The drafts that one sequence could have. */
struct offer {
    int count;
    double chances[MAX_DRAFTS]; /* that a draft is right, and all before it too */
    int taken;
};

/* Sets each offer's `taken`, for a step of so many sequences. While nothing pays, it takes a few
 * drafts all the same, ever more rarely, so that what has changed can be noticed. */
void payoff_choose(const struct payoff *payoff, int sequences, struct offer *offers, int count);
