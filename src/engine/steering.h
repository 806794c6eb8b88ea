/* What a request does to the logits of each draw: it allows, bans, biases and penalizes tokens. */
#pragma once

#include "backend/step.h"
#include "engine/engine.h"

/* One for each sequence. */
struct steering {
    const struct token_rules *rules;
    int prompt_length;
    bool penalizes;
    bool reads_output; /* a draw depends on the tokens before it, so those must be known */

    /* With penalties: each token among the first `counted`, and how often the output has it. */
    ARRAY(struct token_value) seen;
    int counted;
};

struct steering steering_create(const struct engine_request *request);
void steering_free(struct steering *steering);

/* The first `known` tokens are certain. */
void steering_count(struct steering *steering, const int32_t *tokens, int known);

/* The most edits that a draw can have, with that many drafts before it. */
size_t steering_most_edits(const struct steering *steering, int drafts);

/* Appends the edits for the draw that follows `length` tokens. The step must have the room. */
struct step_edits steering_write(const struct steering *steering, const int32_t *tokens, int length,
                                 struct step *step);
