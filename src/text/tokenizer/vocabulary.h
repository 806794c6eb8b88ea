/* A two-way map between tokens' spellings and their ids. Starts as `{0}`. */
#pragma once

#include "base/array.h"
#include "base/str.h"

struct vocabulary_entry {
    uint32_t offset, size; /* in `spellings` */
    int32_t id;
};

struct vocabulary {
    struct buffer spellings;
    ARRAY(struct vocabulary_entry) entries;
    ARRAY(uint32_t) by_id; /* one more than an index in `entries`; 0 for none */
    uint32_t *by_hash;     /* the same, with open addressing */
    size_t slot_count;     /* of `by_hash`: a power of two */
    size_t longest;        /* spelling, in bytes */
    size_t repeats;        /* in a list of scored tokens, where they count as tokens of their own */
};

/* A spelling that is there already takes the new id. */
void vocabulary_add(struct vocabulary *vocabulary, struct str spelling, int32_t id);

/* -1 for an unknown spelling. */
int32_t vocabulary_find(const struct vocabulary *vocabulary, struct str spelling);

/* The id of the fallback token for a byte, such as "<0x0A>", or -1. */
int32_t vocabulary_find_byte(const struct vocabulary *vocabulary, uint8_t byte);

/* Empty for an unknown id. */
struct str vocabulary_spelling(const struct vocabulary *vocabulary, int32_t id);

void vocabulary_free(struct vocabulary *vocabulary);
