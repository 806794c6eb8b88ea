/* Turns one row of logits into a token and its logprobs. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/step.h"

enum {
    SAMPLER_SCRATCH_ROWS = 2
};

struct logits {
    float *values; /* with room to pad them to a multiple of CELL */
    int count;
    float *scratch; /* SAMPLER_SCRATCH_ROWS rows of that padded length */
    const struct kernels *kernels;
};

/* Whatever the logits hold, the token is in the vocabulary and the logprobs are finite. */
void sampler_run(struct logits logits, const struct step_output *output,
                 struct scored_token *result);
