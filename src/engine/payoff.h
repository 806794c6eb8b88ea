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

enum {
    OCTAVES = 12
};

/* How much longer a step takes as its rows double: 0 for not at all, and 1 for twice as long. */
struct octave {
    double slope, variance;
};

struct payoff {
    /* From 1 row to 2, from 2 to 4, and so on. They are learned from neighbouring steps that differ
     * only in their drafts, so a growing context does not bias them. */
    struct octave octaves[OCTAVES];
    double row_seconds; /* of a step with one row, as the last steps imply it */
    struct step_timing last;

    double round_seconds; /* in which a draft model makes one draft for each sequence */
    int steady_steps;     /* since the drafts last changed much */
    int trials, vain_trials;
};

struct payoff payoff_create(void);
void payoff_record(struct payoff *payoff, struct step_timing step);
void payoff_record_round(struct payoff *payoff, double seconds);

/* The drafts that one sequence could have. */
struct offer {
    int count;
    double chances[MAX_DRAFTS]; /* that a draft is right, and all before it too */
    int taken;
};

/* Sets each offer's `taken`, for a step of so many sequences. Now and then it takes more or fewer
 * than seem best, to learn what they cost; ever more rarely while none pay. */
void payoff_choose(const struct payoff *payoff, int sequences, struct offer *offers, int count);
