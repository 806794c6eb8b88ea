/* Text to token ids and back, as a model's files describe it. A loaded tokenizer never changes,
 * so any number of threads may use it at once. */
#pragma once

#include "base/array.h"
#include "base/error.h"
#include "base/str.h"

struct tokenizer;

/* Reads `folder`/tokenizer.json, or else a BERT-like model's vocab.txt or SentencePiece's
 * tokenizer.model, with the settings that transformers reads beside it. A component that we lack is
 * refused by name. */
struct tokenizer *tokenizer_load(const char *folder, struct error *error);

/* The same with the settings of another folder. */
struct tokenizer *tokenizer_load_with(const char *folder, const char *settings_folder,
                                      struct error *error);
void tokenizer_free(struct tokenizer *tokenizer);

/* One more than the largest id. A model's vocabulary may be padded beyond it. */
int tokenizer_size(const struct tokenizer *tokenizer);

/* The same without the tokens that were added to its model. */
int tokenizer_base_size(const struct tokenizer *tokenizer);

/* The bytes of the longest spelling, which bound the text that one token stands for. */
size_t tokenizer_longest_token(const struct tokenizer *tokenizer);

/* The id of a token as the vocabulary spells it, or -1. */
int32_t tokenizer_find(const struct tokenizer *tokenizer, struct str spelling);

/* A token as the vocabulary spells it ("Ġthe"); empty for an unknown id. */
struct str tokenizer_spelling(const struct tokenizer *tokenizer, int32_t id);

/* Whether skip_special_tokens would drop it. */
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id);

/* Appends the bytes that a token stands for in the middle of a text (" the"), which may be part of
 * a UTF-8 character; nothing for an unknown id. */
void tokenizer_token_bytes(const struct tokenizer *tokenizer, int32_t id, struct buffer *bytes);

struct encode_options {
    bool add_special_tokens; /* run the post-processor, which adds BOS and the like */
};

/* Appends the ids of UTF-8 `text`. Time and memory are linear in its size. */
bool tokenizer_encode(const struct tokenizer *tokenizer, struct str text,
                      struct encode_options options, int_array *ids, struct error *error);

/* How many tokens add_special_tokens puts before a text. */
size_t tokenizer_leading_tokens(const struct tokenizer *tokenizer);

/* A text or a pair of texts, as an encoder model takes them. */
struct tokenizer_input {
    struct str first, second; /* `second` is used only if `is_pair` */
    bool is_pair;
    bool add_special_tokens;
    bool lower_case; /* sentence-transformers' do_lower_case, which spares the special tokens */

    /* The most tokens in the result, special ones included; 0 for no limit. The texts are cut as by
     * transformers' "longest_first", and the special tokens stay. */
    size_t limit;
    bool cut_left; /* `limit` takes tokens from the start of a text */

    /* Before that, each text is cut on the right to so many tokens of its own; 0 for no limit. */
    size_t first_limit, second_limit;
};

struct encoding {
    int_array ids, types; /* [tokens] */
    size_t uncut;         /* how many tokens there would be without `limit` */
};

/* Fills a `{0}` encoding, which a failure leaves empty. Fails with ERROR_INVALID if `limit` cannot
 * hold the special tokens. */
bool tokenizer_encode_input(const struct tokenizer *tokenizer, const struct tokenizer_input *input,
                            struct encoding *encoding, struct error *error);
void encoding_free(struct encoding *encoding);

/* Whether the tokenizer's settings say that a text is truncated at its start. */
bool tokenizer_cuts_left(const struct tokenizer *tokenizer);

/* Whether transformers would hand the type ids to the model. If not, a model takes them all as 0.
 * An encoding has them either way. */
bool tokenizer_gives_types(const struct tokenizer *tokenizer);

struct decode_options {
    bool skip_special_tokens;
    const int_array *kept; /* a few that are not skipped, which outlive the detokenizer; or NULL */
};

/* Turns ids into text one at a time. What it gives out is whole UTF-8, and joined it equals a
 * one-shot decode of the same ids. Unknown ids give no text. One thread at a time. */
struct detokenizer;

struct detokenizer *detokenizer_create(const struct tokenizer *tokenizer,
                                       struct decode_options options);
void detokenizer_free(struct detokenizer *detokenizer);

/* Says that the ids to come continue a text that ends with `prompt`, whose own text is not wanted:
 * a first token then keeps its leading space. Call before the first push. */
void detokenizer_follow(struct detokenizer *detokenizer, const int32_t *prompt, size_t count);

/* Appends the text that `id` completes; the bytes of an unfinished character are held. */
void detokenizer_push(struct detokenizer *detokenizer, int32_t id, struct buffer *text);

/* Appends what is still held, with U+FFFD for broken characters. */
void detokenizer_finish(struct detokenizer *detokenizer, struct buffer *text);
