/* Finds where a sequence's last tokens stood before, in time that does not grow with its length. */
#pragma once

#include "base/array.h"

enum {
    NGRAM_ORDERS = 2
};

/* One for each sequence. Starts as `{0}`. */
struct ngrams {
    /* Chains of the places that follow tokens with one hash, the latest first; 0 ends one. */
    int32_t *latest;                                     /* [NGRAM_ORDERS][hashes] */
    ARRAY(struct { int32_t of[NGRAM_ORDERS]; }) earlier; /* for each place */
    int distance;                                        /* back to the last match, or 0 */
};

struct ngram_match {
    int length; /* of the tokens that agree; 0 for no match */
    int next;   /* the place of the token that followed them */
};

/* The longest match, where none counts for more than `longest`. Of equal ones, that which carries
 * on the last call's wins, and then the latest. The tokens of earlier calls must not change. */
struct ngram_match ngrams_find(struct ngrams *ngrams, const int32_t *tokens, int count,
                               int longest);

void ngrams_free(struct ngrams *ngrams);
