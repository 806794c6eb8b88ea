/* The decoder: turns a token's spelling back into bytes. The file gives it as a chain over the
 * whole list of tokens. We take the chains that can run one token at a time, which are those in
 * this order: WordPiece's joining, replacements in each token, a way to read bytes, then a strip of
 * the text's start. */
#pragma once

#include "base/array.h"
#include "text/tokenizer/component.h"

struct replacement {
    struct str old, new;
    struct str new_in_first; /* in the first token of a text */
};

enum byte_spelling {
    BYTES_NONE,
    BYTES_LEVEL,    /* every token is in GPT-2's alphabet */
    BYTES_FALLBACK, /* a token such as "<0x0A>" is one byte */
};

/* Starts as `{0}`. */
struct decoder {
    bool absent;       /* the file has none, so spaces go between the tokens */
    bool joins_pieces; /* spaces go between the tokens, except before one with this prefix: */
    struct str inner_prefix;
    ARRAY(struct replacement) replacements;
    enum byte_spelling bytes;
    bool fused;
    struct str strip; /* a character to take from the start of the text, */
    int strip_count;  /* at most this many times */
};

/* `root` must outlive the decoder. */
bool decoder_load(struct decoder *decoder, const json_t *root, struct error *error);
void decoder_free(struct decoder *decoder);

enum token_place {
    TOKEN_FIRST,
    TOKEN_LATER,
};

/* Appends a token's bytes. Returns whether it is a fallback token, which stands for one byte. */
bool decoder_token_bytes(const struct decoder *decoder, struct str spelling, enum token_place place,
                         struct buffer *bytes);
