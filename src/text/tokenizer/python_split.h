/* How transformers' tokenizers in Python take added tokens out of a text. Their single_word is not
 * that of `tokenizers`: only a space sets a token apart, and one that is not set apart joins the
 * part on one side as plain text, while the text is still cut on its other side. */
#pragma once

#include "text/tokenizer/added_tokens.h"

/* A pass over a text. Starts as `{added, text}`, where all the tokens are raw ones. */
struct python_split {
    const struct added_tokens *added;
    struct str rest;
    struct buffer given, left, middle, right; /* neighbouring parts */
};

/* Gives the next part, which lasts until the next call, and its id, or -1 if it is plain text.
 * Returns false after the last. */
bool python_split_next(struct python_split *split, struct str *part, int32_t *id);
void python_split_free(struct python_split *split);
