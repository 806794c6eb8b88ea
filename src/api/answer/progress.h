/* A part of one choice's answer: its tokens, their text and their logprobs. */
#pragma once

#include "engine/engine.h"

/* Scored tokens, with their top logprobs. Starts as `{0}`. */
struct scores {
    ARRAY(struct scored_token) tokens;
    ARRAY(struct token_value) tops;
    size_t width; /* the room in `tops` for each token */
};

/* `width` is how many top logprobs were asked for, and never changes. */
void scores_add(struct scores *scores, const struct scored_token *token, int width);

/* Its `top` is valid until the next token is added. */
struct scored_token scores_at(const struct scores *scores, size_t index);

void scores_free(struct scores *scores);

/* Starts as `{0}`. */
struct progress {
    int choice;
    struct buffer text; /* whole UTF-8 */
    int_array tokens;
    struct scores scores; /* with logprobs, one for each of `tokens` */

    /* If they were asked for, one for each token of the prompt but the first. This and the stop
     * string belong to the generation. */
    const struct scores *prompt_scores;
    int cached_tokens;

    enum finish_reason finish;     /* FINISH_NONE until the choice's last progress */
    const struct str *stop_string; /* if one ended the answer */
    bool has_stop_token;           /* the last token ended it, and is not the primary EOS */
};

/* Empties it, and keeps its memory. */
void progress_clear(struct progress *progress);

void progress_free(struct progress *progress);
