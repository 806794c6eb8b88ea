/* Added tokens, such as "<|im_start|>": found in the text as they are, ahead of the model. */
#pragma once

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocabulary.h"

struct added_token {
    struct buffer text;
    int32_t id;
    bool single_word;    /* not found inside a word */
    bool lstrip, rstrip; /* takes the whitespace on that side with it */
};

/* The tokens that are looked for in one pass over a text. */
struct added_set {
    ARRAY(struct added_token) tokens; /* sorted by their text */
    bool first_bytes[256];
};

/* Starts as `{0}`. */
struct added_tokens {
    struct vocabulary vocabulary;
    struct vocabulary decoded;   /* as the normalizer leaves them, which is how they decode */
    struct added_set raw;        /* looked for before the normalizer runs */
    struct added_set normalized; /* and after it */
    struct added_set lowered;    /* the same, after normalizer_lower_case too */
    ARRAY(bool) special;         /* by id */
};

/* A token that is in the model's vocabulary keeps its id there; the others follow, in order. */
bool added_tokens_load(struct added_tokens *added, const json_t *root,
                       const struct vocabulary *model, const struct normalizer *normalizer,
                       struct error *error);
void added_tokens_free(struct added_tokens *added);

bool added_tokens_is_special(const struct added_tokens *added, int32_t id);

/* The longest token that `text` starts with, or NULL. */
const struct added_token *added_set_longest(const struct added_set *set, struct str text);

/* A pass over a text. Starts as `{set, text}`. */
struct added_scan {
    const struct added_set *set;
    struct str text;
    size_t searched;  /* where the next search starts */
    size_t given;     /* where the next plain text starts */
    size_t blank_end; /* the end of the last whitespace that a token took on its right */
    bool finished;
};

/* Gives the plain text up to the next token, and its id, or -1 at the end of the text. Returns
 * false after that. */
bool added_scan_next(struct added_scan *scan, struct str *plain, int32_t *id);
