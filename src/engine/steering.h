/* What a request does to the logits of each draw: it masks, allows, bans, biases and penalizes
 * tokens. */
#pragma once

#include "backend/step.h"
#include "engine/engine.h"

/* One for each sequence. */
struct steering {
    const struct engine_request *request;
    const struct token_rules *rules;
    bool penalizes;
    bool reads_output; /* a draw depends on the tokens before it, so those must be known */
    int known;         /* tokens that it has been told are certain */

    /* With penalties: each token among those, and how often the output has it. */
    ARRAY(struct token_value) seen;

    /* With a grammar. */
    struct matcher *matcher;
    int followed;        /* tokens that the matcher has taken; those past `known` are drafts */
    int stuck_at;        /* the first length after which it gave up, or 0 */
    double mask_seconds; /* of the last */
    double claim;        /* to the next, while that is postponed; see rationing.h */
};

/* Usual masks take microseconds. */
static inline bool steering_is_slow(const struct steering *steering)
{
    return steering->mask_seconds > 1e-3;
}

/* The request must outlive it. Freeing twice does no harm. */
struct steering steering_create(const struct engine_request *request);
void steering_free(struct steering *steering);

/* The first `known` tokens are certain. Forgets the drafts that it has seen. */
void steering_settle(struct steering *steering, const int32_t *tokens, int known);

/* Whether the last of `length` tokens is worth checking as a draft: it could be drawn, and the
 * output would go on after it. */
bool steering_admits(struct steering *steering, const int32_t *tokens, int length);

/* Gives one of a step's draws its edits, and returns the step, which may have moved. The tokens
 * before the draw must be there. Between two calls of steering_settle, no call may be about fewer
 * tokens than the one before. */
struct step *steering_write(struct steering *steering, const int32_t *tokens, struct step *step,
                            int output);
