/* How a token is drawn from logits, and what is reported about it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    NO_LOGPROBS = -1
};

/* What is reported as a drawn token's logprobs. */
enum logprobs_mode {
    LOGPROBS_AS_LOGITS = 1 << 0, /* not normalized */
    LOGPROBS_PROCESSED = 1 << 1, /* after edits, penalties, temperature and filters */
};

/* Plain data. A mask, edits and penalties come first; then temperature, min_p, top_k and top_p. */
struct sampling {
    float temperature; /* 0 is greedy */
    float top_p;       /* in (0, 1]; 1 is off. Ties are kept */
    int32_t top_k;     /* 0 is off. Ties are kept */
    float min_p;       /* in [0, 1] */
    uint64_t seed;     /* with the output's index, this alone decides the draw */

    float repetition_penalty; /* for tokens of the prompt and the output; 0 and 1 are off */
    float frequency_penalty, presence_penalty; /* for those of the output */
    int32_t logprobs_mode;                     /* 0 gives the model's own logprobs */
};

static inline bool sampling_penalizes(const struct sampling *sampling)
{
    return (sampling->repetition_penalty != 0 && sampling->repetition_penalty != 1) ||
           sampling->frequency_penalty != 0 || sampling->presence_penalty != 0;
}

/* A token with a logit, a logprob, a bias or a count. */
struct token_value {
    int32_t token;
    float value;
};

enum sampling_fault {
    FAULT_NONE,
    FAULT_NOT_FINITE, /* the model's logits */
    FAULT_NO_TOKEN,   /* the edits ban every token */
};

/* A token, with the logprobs at its position if they were asked for. */
struct scored_token {
    int32_t token;
    enum sampling_fault fault; /* after one, the rest means nothing */
    float logprob;
    int32_t rank; /* 1 for the most likely token */
    int32_t top_count;
    struct token_value *top; /* most likely first; whoever asks provides the room */
};
