/* Turns one row of logits into a token and its logprobs. */
#pragma once

#include "backend/cpu/logits.h"
#include "backend/step.h"

enum {
    SAMPLER_SCRATCH_ROWS = 3
};

struct sampler {
    float *logits; /* with room to pad them to a multiple of CELL; they may be changed */
    int count;
    float *scratch; /* SAMPLER_SCRATCH_ROWS rows of that padded length */
    const struct kernels *kernels;
    const struct token_value *edits; /* the step's */
};

/* Whatever the logits hold, the token is in the vocabulary and the logprobs are finite. */
void sampler_run(struct sampler sampler, const struct step_output *output,
                 struct scored_token *result);
