/* Numbers lists of words, so that equal lists get equal numbers: 0, 1, 2 and so on. Phrases, sets
 * of symbols and a matcher's states are all kept so. Starts as `{0}`. */
#pragma once

#include "base/array.h"

struct words {
    const int32_t *items;
    size_t count;
};

#define WORDS(...)                                                                                 \
    ((struct words){(const int32_t[]){__VA_ARGS__}, COUNT_OF(((const int32_t[]){__VA_ARGS__}))})
#define WORDS_OF(array) ((struct words){(array)->items, (array)->count})

struct interner {
    int_array words;
    int_array ends; /* [lists]: of each in `words` */
    struct interner_slot *slots;
    size_t slot_count;
};

/* `list` must not lie in the interner itself. */
int32_t interner_add(struct interner *interner, struct words list);

static inline size_t interner_count(const struct interner *interner)
{
    return interner->ends.count;
}

/* Valid until the next list is added. */
static inline struct words interner_get(const struct interner *interner, int32_t number)
{
    const int32_t start = number > 0 ? interner->ends.items[number - 1] : 0;
    return (struct words){interner->words.items + start, interner->ends.items[number] - start};
}

size_t interner_bytes(const struct interner *interner);
void interner_free(struct interner *interner);
