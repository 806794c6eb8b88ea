/* What a matcher reads, one at a time: the 256 bytes, and then a grammar's markers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    BYTES = 256,
    MAX_MARKERS = 64,
    SYMBOL_WORDS = (BYTES + MAX_MARKERS) / 32,
};

struct symbols {
    uint32_t words[SYMBOL_WORDS];
};

static inline bool symbols_have(const struct symbols *set, int symbol)
{
    return set->words[(unsigned)symbol / 32] >> ((unsigned)symbol % 32) & 1;
}

static inline void symbols_add(struct symbols *set, int symbol)
{
    set->words[(unsigned)symbol / 32] |= 1u << ((unsigned)symbol % 32);
}

static inline void symbols_add_range(struct symbols *set, int first, int last)
{
    for (int symbol = first; symbol <= last; symbol++)
        symbols_add(set, symbol);
}

static inline void symbols_add_all(struct symbols *set, const struct symbols *more)
{
    for (int i = 0; i < SYMBOL_WORDS; i++)
        set->words[i] |= more->words[i];
}

static inline bool symbols_meet(const struct symbols *a, const struct symbols *b)
{
    uint32_t common = 0;
    for (int i = 0; i < SYMBOL_WORDS; i++)
        common |= a->words[i] & b->words[i];
    return common != 0;
}

static inline bool symbols_include(const struct symbols *set, const struct symbols *part)
{
    uint32_t missing = 0;
    for (int i = 0; i < SYMBOL_WORDS; i++)
        missing |= part->words[i] & ~set->words[i];
    return missing == 0;
}
