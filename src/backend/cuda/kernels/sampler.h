/* What the sampler's kernels take. */
#pragma once

#include "backend/cuda/kernels/adapter.h"

enum {
    LOGITS_RUN = 256, /* tokens that share a maximum and a random number, as on the CPU */
    SURVEY_THREADS = 256,
    SAMPLER_THREADS = 1024, /* at most */
    DIGIT_VALUES = 256,     /* of a radix selection */
};

/* Some rows of logits, for the step's outputs from `first_output` on. */
struct sampler_args {
    struct gpu_step step;
    int first_output, rows;

    /* Each [rows][stride], which is a multiple of LOGITS_RUN. Both are overwritten. */
    float *logits, *spare;
    float *maxima; /* scratch: [rows][stride / LOGITS_RUN] */
    int stride;

    int vocab_size; /* the model's; with seats, a row has its adapter's */
    struct seating seating;

    /* These may be pinned memory of the host, as may each result's `top`. */
    const struct token_value *edits; /* the step's */
    struct scored_token *results;    /* [rows] */
};

/* The shared memory of a row's block. Three floats for each run of tokens follow it. */
struct sampler_shared {
    double sums[WARP];
    int counts[WARP];
    float floats[WARP];
    int digits[DIGIT_VALUES];
    int digit, wanted, found;
    struct token_value biases[SAMPLER_THREADS];
};
