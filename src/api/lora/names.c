/* Finds a version by its name, in a hash table with chains. */
#include <xxhash.h>

#include "api/lora/state.h"

static struct lora_bucket *bucket_of(const struct lora_names *names, struct str name)
{
    return &names->buckets[XXH3_64bits(name.data, name.size) % names->bucket_count];
}

struct lora_version *lora_names_find(const struct lora_names *names, struct str name)
{
    if (names->count == 0)
        return NULL;
    struct lora_version *version;
    LIST_FOREACH (version, bucket_of(names, name), in_bucket) {
        if (str_equal(name, str_from(version->source.name)))
            return version;
    }
    return NULL;
}

static void put_in_bucket(struct lora_names *names, struct lora_version *version)
{
    struct lora_bucket *bucket = bucket_of(names, str_from(version->source.name));
    LIST_INSERT_HEAD(bucket, version, in_bucket);
}

static void grow(struct lora_names *names)
{
    free(names->buckets);
    names->bucket_count = 2 * names->bucket_count + 63;
    names->buckets = memory_alloc(names->bucket_count, sizeof *names->buckets);
    struct lora_version *version;
    TAILQ_FOREACH (version, &names->all, in_names)
        put_in_bucket(names, version);
}

void lora_names_add(struct lora_names *names, struct lora_version *version)
{
    if (names->count == names->bucket_count)
        grow(names);
    put_in_bucket(names, version);
    TAILQ_INSERT_TAIL(&names->all, version, in_names);
    names->count++;
    version->listed = true;
}

void lora_names_remove(struct lora_names *names, struct lora_version *version)
{
    LIST_REMOVE(version, in_bucket);
    TAILQ_REMOVE(&names->all, version, in_names);
    names->count--;
    version->listed = false;
}
