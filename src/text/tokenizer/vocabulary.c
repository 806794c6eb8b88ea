/* Keeps a vocabulary in four flat arrays: about 40 bytes a token. */
#include "text/tokenizer/vocabulary.h"

#include <stdio.h>

#include "base/random.h"

static uint64_t hash_of(struct str text)
{
    uint64_t hash = 0xcbf29ce484222325u; /* FNV-1a */
    for (size_t i = 0; i < text.size; i++)
        hash = (hash ^ (uint8_t)text.data[i]) * 0x100000001b3u;
    return random_mix(hash);
}

static struct str spelling_of(const struct vocabulary *vocabulary, uint32_t number)
{
    const struct vocabulary_entry *entry = &vocabulary->entries.items[number - 1];
    return (struct str){vocabulary->spellings.data + entry->offset, entry->size};
}

/* The slot that holds the spelling, or else the empty one where it belongs. */
static uint32_t *slot_of(const struct vocabulary *vocabulary, struct str spelling)
{
    for (uint64_t i = hash_of(spelling);; i++) {
        uint32_t *slot = &vocabulary->by_hash[i & (vocabulary->slot_count - 1)];
        if (*slot == 0 || str_equal(spelling_of(vocabulary, *slot), spelling))
            return slot;
    }
}

static void grow_slots(struct vocabulary *vocabulary)
{
    free(vocabulary->by_hash);
    vocabulary->slot_count = MAX_OF(4 * vocabulary->slot_count, 512);
    vocabulary->by_hash = memory_alloc(vocabulary->slot_count, sizeof *vocabulary->by_hash);
    for (uint32_t number = 1; number <= vocabulary->entries.count; number++)
        *slot_of(vocabulary, spelling_of(vocabulary, number)) = number;
}

void vocabulary_add(struct vocabulary *vocabulary, struct str spelling, int32_t id)
{
    if (2 * vocabulary->entries.count >= vocabulary->slot_count)
        grow_slots(vocabulary);

    uint32_t *slot = slot_of(vocabulary, spelling);
    if (*slot == 0) {
        array_push(&vocabulary->entries,
                   (struct vocabulary_entry){vocabulary->spellings.size, spelling.size});
        buffer_append(&vocabulary->spellings, spelling);
        *slot = vocabulary->entries.count;
    }
    vocabulary->entries.items[*slot - 1].id = id;
    vocabulary->longest = MAX_OF(vocabulary->longest, spelling.size);

    while (vocabulary->by_id.count <= (size_t)id)
        array_push(&vocabulary->by_id, 0);
    vocabulary->by_id.items[id] = *slot;
}

int32_t vocabulary_find(const struct vocabulary *vocabulary, struct str spelling)
{
    const uint32_t number = vocabulary->by_hash ? *slot_of(vocabulary, spelling) : 0;
    return number ? vocabulary->entries.items[number - 1].id : -1;
}

int32_t vocabulary_find_byte(const struct vocabulary *vocabulary, uint8_t byte)
{
    char spelling[sizeof "<0x0A>"];
    snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
    return vocabulary_find(vocabulary, str_from(spelling));
}

struct str vocabulary_spelling(const struct vocabulary *vocabulary, int32_t id)
{
    if (id < 0 || (size_t)id >= vocabulary->by_id.count || vocabulary->by_id.items[id] == 0)
        return STR("");
    return spelling_of(vocabulary, vocabulary->by_id.items[id]);
}

void vocabulary_free(struct vocabulary *vocabulary)
{
    buffer_free(&vocabulary->spellings);
    array_free(&vocabulary->entries);
    array_free(&vocabulary->by_id);
    free(vocabulary->by_hash);
    *vocabulary = (struct vocabulary){0};
}
