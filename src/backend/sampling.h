/* How a token is drawn from logits, and what is reported about it. Plain data. */
#pragma once

#include <stdint.h>

enum {
    MAX_TOP_LOGPROBS = 20,
    NO_LOGPROBS = -1,
};

struct sampling {
    float temperature; /* 0 is greedy */
    float top_p;       /* in (0, 1]; 1 is off */
    int32_t top_k;     /* 0 is off; ties are kept */
    uint64_t seed;     /* with the output's index, this alone decides the draw */
};

struct token_logprob {
    int32_t token;
    float logprob;
};

/* A token, with the model's raw logprobs at its position if they were asked for. */
struct scored_token {
    int32_t token;
    float logprob;
    int32_t rank;   /* 1 for the most likely token */
    int32_t broken; /* the logits were not finite, so the rest means nothing */
    int32_t top_count;
    struct token_logprob top[MAX_TOP_LOGPROBS]; /* most likely first */
};
