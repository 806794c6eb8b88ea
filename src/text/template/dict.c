/* Python's dict: entries in the order of insertion, with a hash index once there are many. */
#include "text/template/value.h"

#include "base/random.h"

enum {
    MAX_UNINDEXED = 8
};

struct dict *jinja_new_dict(struct run *run)
{
    return jinja_alloc(run, 1, sizeof(struct dict));
}

bool jinja_is_hashable(struct value value)
{
    return value.kind != VALUE_LIST && value.kind != VALUE_DICT && !value_is_view(value);
}

static void require_hashable(struct run *run, struct value key)
{
    if (!jinja_is_hashable(key))
        jinja_raise(run, "a '%s' cannot be a key", jinja_type_name(key));
}

/* Equal values hash alike, so 1, 1.0 and True do. The run's address keeps a request from choosing
 * keys that collide. */
static uint64_t hash_of(struct run *run, struct value key)
{
    uint64_t hash = (uintptr_t)run->arena;
    if (key.kind == VALUE_STRING) {
        jinja_spend_bytes(run, key.text.size);
        for (size_t i = 0; i < key.text.size; i++)
            hash = random_mix(hash ^ (unsigned char)key.text.data[i]);
    } else if (value_is_number(key)) {
        double real = jinja_as_float(run, key) + 0.0; /* -0.0 becomes 0.0 */
        uint64_t bits;
        memcpy(&bits, &real, sizeof bits);
        hash = random_mix(hash ^ bits);
    } else if (key.kind == VALUE_TUPLE) {
        jinja_enter(run);
        for (size_t i = 0; i < key.list.count; i++)
            hash = random_mix(hash + 3 * hash_of(run, key.list.items[i]));
        jinja_leave(run);
    }
    jinja_spend(run, 1);
    return hash;
}

/* The bucket that holds `key`, or the empty one where it belongs. */
static uint32_t *find_bucket(struct run *run, const struct dict *dict, struct value key)
{
    for (uint64_t at = hash_of(run, key);; at++) {
        uint32_t *bucket = &dict->buckets[at & (dict->bucket_count - 1)];
        if (*bucket == 0 || jinja_equal(run, dict->entries[*bucket - 1].key, key))
            return bucket;
    }
}

static struct entry *find_entry(struct run *run, const struct dict *dict, struct value key)
{
    require_hashable(run, key);
    if (dict->buckets) {
        uint32_t number = *find_bucket(run, dict, key);
        return number > 0 ? &dict->entries[number - 1] : NULL;
    }
    for (size_t i = 0; i < dict->count; i++)
        if (jinja_equal(run, dict->entries[i].key, key))
            return &dict->entries[i];
    return NULL;
}

struct value jinja_dict_get(struct run *run, const struct dict *dict, struct value key)
{
    const struct entry *entry = find_entry(run, dict, key);
    return entry ? entry->value : (struct value){VALUE_MISSING};
}

static void index_last_entry(struct run *run, struct dict *dict)
{
    size_t first_new = dict->count - 1;
    if (2 * dict->count > dict->bucket_count) {
        dict->bucket_count = dict->buckets ? 2 * dict->bucket_count : 4 * MAX_UNINDEXED;
        dict->buckets = jinja_alloc(run, dict->bucket_count, sizeof *dict->buckets);
        first_new = 0;
    }
    for (size_t i = first_new; i < dict->count; i++)
        *find_bucket(run, dict, dict->entries[i].key) = (uint32_t)i + 1;
}

void jinja_dict_set(struct run *run, struct dict *dict, struct value key, struct value value)
{
    struct entry *entry = find_entry(run, dict, key);
    if (entry) {
        entry->value = value;
        return;
    }

    dict->entries = jinja_grow(run, dict->entries, dict->count, sizeof *dict->entries);
    dict->entries[dict->count++] = (struct entry){key, value};
    if (dict->count > MAX_UNINDEXED)
        index_last_entry(run, dict);
}

struct value jinja_dict_view(struct run *run, const struct dict *dict, enum value_kind kind)
{
    struct list view = jinja_new_list(run, dict->count);
    for (size_t i = 0; i < dict->count; i++) {
        const struct entry *entry = &dict->entries[i];
        if (kind == VALUE_DICT_ITEMS) {
            struct list pair = jinja_new_list(run, 2);
            pair.items[0] = entry->key;
            pair.items[1] = entry->value;
            view.items[i] = value_tuple(pair);
        } else {
            view.items[i] = kind == VALUE_DICT_KEYS ? entry->key : entry->value;
        }
    }
    return (struct value){kind, .list = view};
}
