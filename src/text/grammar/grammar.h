/* A compiled grammar, and the matchers that follow outputs through it. */
#pragma once

#include "text/grammar/lexicon.h"
#include "text/grammar/phrase.h"

struct grammar;

/* Takes over the book, even on failure, which is also when the book has an error or the phrase
 * matches nothing; the cause is in the book's error. Any thread may call. The caller holds the
 * result once, and the lexicon must outlive all its matchers. */
struct grammar *grammar_compile(struct phrasebook *book, phrase root,
                                const struct lexicon *lexicon);

/* Any thread may call these two and grammar_bytes. The last release frees it, and does not touch
 * the lexicon. */
void grammar_hold(struct grammar *grammar);
void grammar_release(struct grammar *grammar);

/* With what its matchers have learned and left in it, which is bounded. */
size_t grammar_bytes(const struct grammar *grammar);

/* One output's place in a grammar, which it holds. All the matchers of a grammar share what they
 * learn, so only one thread may use them. What was learned changes their speed and nothing else. */
struct matcher;

enum {
    MAX_RETREAT = 32
};

struct matcher *matcher_create(struct grammar *grammar);
void matcher_free(struct matcher *matcher);

/* Sets the bits of just those tokens after which the text can still be completed, and clears the
 * others, in mask_words of the lexicon's size. A token with no bytes is never among them. False if
 * the text is so ambiguous or deep that this would take too long, or too much memory. */
bool matcher_mask(struct matcher *matcher, uint32_t *mask);

/* Whether the text so far is one of the grammar's. */
bool matcher_can_end(const struct matcher *matcher);

/* Takes a token if the mask would have it. Otherwise, or if it takes too long, nothing changes. */
bool matcher_advance(struct matcher *matcher, int32_t token);

/* Takes back some tokens, to at most MAX_RETREAT behind the furthest that it has been. */
void matcher_retreat(struct matcher *matcher, int tokens);
