/* Sizes steps by measured time, so that a long prompt does not stall the streams beside it. */
#pragma once

#include "engine/scheduler.h"

/* Starts as `{0}`. */
struct pacing {
    double decode_seconds; /* of the last step without prompts */
    double token_seconds;  /* in the last step with prompts */
};

static inline void pacing_record(struct pacing *pacing, const struct batch *batch, double seconds)
{
    if (batch->prefill_tokens == 0)
        pacing->decode_seconds = seconds;
    else
        pacing->token_seconds = seconds / batch->step->token_count;
}

/* A quarter of a second; or, with a model so large that a decode step comes near that, half as long
 * again as such a step. */
static inline double pacing_seconds(const struct pacing *pacing)
{
    return MAX_OF(0.25, 1.5 * pacing->decode_seconds);
}

/* The tokens that take so long. */
static inline int pacing_tokens(const struct pacing *pacing)
{
    const double seconds = pacing_seconds(pacing);
    return pacing->token_seconds > 0 ? (int)MIN_OF(seconds / pacing->token_seconds, 1e9) : 0;
}
