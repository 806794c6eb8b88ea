/* A hash table with linear probing. A key is never zero, which marks an empty entry. */
#include "cli/batch_ids.h"

#include <openssl/sha.h>

#include "base/memory.h"

struct digest batch_digest(struct str text)
{
    unsigned char bytes[SHA256_DIGEST_LENGTH];
    memory_checked(SHA256((const unsigned char *)text.data, text.size, bytes));
    struct digest digest;
    memcpy(&digest, bytes, sizeof digest);
    digest.words[0] |= 1;
    return digest;
}

static struct batch_id *probe(const struct batch_ids *ids, struct digest key)
{
    for (size_t i = key.words[1];; i++) {
        struct batch_id *entry = &ids->entries[i & (ids->capacity - 1)];
        if (entry->key.words[0] == 0 || memcmp(&entry->key, &key, sizeof key) == 0)
            return entry;
    }
}

static void grow(struct batch_ids *ids)
{
    const struct batch_ids old = *ids;
    ids->capacity = MAX_OF(2 * old.capacity, 256);
    ids->entries = memory_alloc(ids->capacity, sizeof *ids->entries);
    for (size_t i = 0; i < old.capacity; i++) {
        if (old.entries[i].key.words[0] != 0)
            *probe(ids, old.entries[i].key) = old.entries[i];
    }
    free(old.entries);
}

struct batch_id *batch_ids_get(struct batch_ids *ids, struct str custom_id)
{
    if (8 * ids->count >= 7 * ids->capacity)
        grow(ids);
    const struct digest key = batch_digest(custom_id);
    struct batch_id *entry = probe(ids, key);
    ids->count += entry->key.words[0] == 0;
    entry->key = key;
    return entry;
}

void batch_ids_free(struct batch_ids *ids)
{
    free(ids->entries);
}
