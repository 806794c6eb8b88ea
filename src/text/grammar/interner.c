/* The interner: the lists lie end to end, and an open hash table finds them. */
#include "text/grammar/interner.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct interner_slot {
    uint32_t hash;
    int32_t successor; /* the list's number plus one, or 0 if the slot is free */
};

static void grow(struct interner *interner)
{
    const size_t count = MAX_OF(256, 2 * interner->slot_count);
    struct interner_slot *slots = memory_alloc(count, sizeof *slots);
    for (size_t i = 0; i < interner->slot_count; i++) {
        if (!interner->slots[i].successor)
            continue;
        size_t at = interner->slots[i].hash & (count - 1);
        while (slots[at].successor)
            at = (at + 1) & (count - 1);
        slots[at] = interner->slots[i];
    }
    free(interner->slots);
    interner->slots = slots;
    interner->slot_count = count;
}

static int32_t append(struct interner *interner, struct words list)
{
    array_reserve(&interner->words, interner->words.count + list.count);
    for (size_t i = 0; i < list.count; i++)
        interner->words.items[interner->words.count++] = list.items[i];
    array_push(&interner->ends, (int32_t)interner->words.count);
    return (int32_t)interner->ends.count - 1;
}

int32_t interner_add(struct interner *interner, struct words list)
{
    if (2 * interner_count(interner) >= interner->slot_count)
        grow(interner);

    const size_t size = list.count * sizeof *list.items;
    const uint32_t hash = (uint32_t)XXH3_64bits(list.items, size);
    for (size_t at = hash;; at++) {
        struct interner_slot *slot = &interner->slots[at & (interner->slot_count - 1)];
        if (!slot->successor)
            *slot = (struct interner_slot){hash, append(interner, list) + 1};
        if (slot->hash != hash)
            continue;
        const struct words known = interner_get(interner, slot->successor - 1);
        if (known.count == list.count && (size == 0 || memcmp(known.items, list.items, size) == 0))
            return slot->successor - 1;
    }
}

size_t interner_bytes(const struct interner *interner)
{
    return (interner->words.capacity + interner->ends.capacity) * sizeof(int32_t) +
           interner->slot_count * sizeof *interner->slots;
}

void interner_free(struct interner *interner)
{
    array_free(&interner->words);
    array_free(&interner->ends);
    free(interner->slots);
    *interner = (struct interner){0};
}
