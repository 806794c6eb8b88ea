/* How long requests take and how large they are, measured as vLLM does. Any thread may call. */
#pragma once

#include "engine/engine.h"

enum measure {
    /* Seconds. */
    MEASURE_FIRST_TOKEN,
    MEASURE_TOKEN_GAP,
    MEASURE_TIME_PER_TOKEN,
    MEASURE_END_TO_END,
    MEASURE_QUEUE,
    MEASURE_INFERENCE,
    MEASURE_PREFILL,
    MEASURE_DECODE,

    /* Counts. The last two are taken once for each prompt, and all others for each choice. */
    MEASURE_PROMPT_TOKENS,
    MEASURE_OUTPUT_TOKENS,
    MEASURE_MAX_TOKENS,
    MEASURE_LONGEST_OUTPUT,
    MEASURE_SAMPLES,
    MEASURES,
};

struct figures {
    struct histogram histograms[MEASURES];
    uint64_t finished[FINISH_REASONS]; /* choices */
};

/* The story of one choice. Times are clock_seconds, and 0 until they have come. */
struct timeline {
    double arrived, queued, started, first_token, last_token;
    int prompt_tokens, max_tokens, output_tokens;
};

struct statistics;

struct statistics *statistics_create(int max_model_len);
void statistics_free(struct statistics *statistics);

/* Enters a token that has just come into the timeline too. */
void statistics_add_token(struct statistics *statistics, struct timeline *timeline);

/* A choice that was aborted or failed is only counted. */
void statistics_add_choice(struct statistics *statistics, const struct timeline *timeline,
                           enum finish_reason finish);

void statistics_add_prompt(struct statistics *statistics, int samples, int longest_output);

struct figures statistics_read(struct statistics *statistics);
