/* Compiles the grammars of requests, and keeps those used last, with all that their matchers have
 * learned. Any thread may call. */
#pragma once

#include "text/grammar/grammar.h"

struct grammars;

/* `vocab_size` is the model's. */
struct grammars *grammars_create(int vocab_size);

/* No matcher may be left. */
void grammars_free(struct grammars *grammars);

/* The size of the lexicon that a tokenizer's grammars have. */
int grammars_tokens(const struct grammars *grammars, const struct tokenizer *tokenizer);

struct grammar_order {
    const struct tokenizer *tokenizer;
    struct str key; /* equal keys promise equal phrases */
    phrase (*write)(struct phrasebook *book, const void *context);
    const void *context;
};

/* The caller holds the result. A compilation holds up no other thread. */
struct grammar *grammars_get(struct grammars *grammars, const struct grammar_order *order,
                             struct error *error);

/* Call it before a tokenizer is freed, when none of its grammars has a matcher. */
void grammars_forget(struct grammars *grammars, const struct tokenizer *tokenizer);
