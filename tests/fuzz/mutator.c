/* Changes one part of an input at a time and, where that is JSON, mostly one value of it. Changed
 * bytes seldom leave JSON valid, and so would test Jansson and not what reads its trees. */
#include "base/array.h"
#include "fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

enum {
    REMEMBERED = 4096, /* members of earlier inputs, to be planted in later ones */
    GROWTH = 64,       /* bytes that one change may add to a text */
};

static const char edge_values[] =
    "[null, true, false, 0, 1, -1, 2, 3, 7, 16, 17, 32, 64, 255, 256, 1000, 65536, 16777216,"
    " 2147483647, 2147483648, -2147483648, 4294967297, 9007199254740993, 9223372036854775807,"
    " -9223372036854775808, 0.0, -0.0, 0.5, 1.0, -1.5, 1e-9, 1e-40, 5e-324, 1e19, 1e39, 1e308,"
    " -1e308, \"\", \" \", \"a\", \"\\u0000\", \"\\n\\\"\\\\\", \"é访😀\", [], {}, [[]], [{}], [0],"
    " [\"\"], [null]]";

/* Where a value is: under a key of an object, or at an index of an array. */
struct place {
    json_t *parent, *value;
    const char *key;
    size_t index;
};

typedef ARRAY(struct place) place_list;

static json_t *edges, *words;
static json_t *memories[REMEMBERED]; /* each is [key, value] */
static size_t memory_count;
static struct random dice;

static json_t *pick(const json_t *array)
{
    return json_array_get(array, (size_t)random_below(&dice, (int)json_array_size(array)));
}

static void list_places(json_t *parent, place_list *places)
{
    const char *key;
    size_t index;
    json_t *value;
    json_object_foreach (parent, key, value) {
        array_push(places, (struct place){parent, value, key});
        list_places(value, places);
    }
    json_array_foreach (parent, index, value) {
        array_push(places, (struct place){parent, value, .index = index});
        list_places(value, places);
    }
}

static void remember(struct place place)
{
    json_t **slot = &memories[memory_count++ % REMEMBERED];
    json_decref(*slot);
    *slot = json_pack("[so]", place.key ? place.key : "", json_deep_copy(place.value));
}

/* A member with that key if some tries find one, and otherwise any. */
static json_t *recall(const char *key)
{
    json_t *memory = NULL;
    for (int tries = 0; tries < 200; tries++) {
        memory = memories[random_below(&dice, (int)MIN_OF(memory_count, REMEMBERED))];
        if (!key || strcmp(key, json_string_value(json_array_get(memory, 0))) == 0)
            break;
    }
    return memory;
}

static struct buffer mutate_bytes(struct str text)
{
    struct buffer changed = {0};
    buffer_append(&changed, text);
    buffer_extend(&changed, GROWTH);
    buffer_truncate(&changed, LLVMFuzzerMutate((uint8_t *)changed.data, text.size, changed.size));
    return changed;
}

/* NULL if there is none. */
static json_t *similar_value(const json_t *value)
{
    if (json_is_integer(value) && json_integer_value(value) / INT32_MAX == 0)
        return json_integer(json_integer_value(value) + random_below(&dice, 9) - 4);
    if (json_is_number(value))
        return json_real(json_number_value(value) * (4 * random_unit(&dice) - 1));
    if (!json_is_string(value))
        return NULL;
    struct buffer text = mutate_bytes(str_from_json(value));
    json_t *similar = json_stringn(text.data, text.size);
    buffer_free(&text);
    return similar;
}

static json_t *other_value(const char *key, const json_t *value)
{
    const int choice = random_below(&dice, 8);
    json_t *similar = choice < 3 ? similar_value(value) : NULL;
    if (similar)
        return similar;
    if (choice == 3)
        return json_deep_copy(pick(words));
    return json_deep_copy(choice < 6 ? json_array_get(recall(key), 1) : pick(edges));
}

static void add_beside(struct place place)
{
    if (!place.key) {
        json_t *copy = json_deep_copy(place.value);
        json_array_insert_new(place.parent, place.index, copy);
        return;
    }
    const json_t *name = random_below(&dice, 3) ? json_array_get(recall(NULL), 0) : pick(words);
    const char *key = json_string_value(name);
    json_object_set_new(place.parent, key, other_value(key, NULL));
}

static void mutate_place(struct place place)
{
    const int choice = random_below(&dice, 8);
    if (choice < 3)
        add_beside(place);
    else if (choice == 3 && place.key)
        json_object_del(place.parent, place.key);
    else if (choice == 3)
        json_array_remove(place.parent, place.index);
    else if (place.key)
        json_object_set_new(place.parent, place.key, other_value(place.key, place.value));
    else
        json_array_set_new(place.parent, place.index, other_value(NULL, place.value));
}

static struct buffer mutate_part(struct str part)
{
    json_t *root =
        random_below(&dice, 8) ? json_loadb(part.data, part.size, JSON_ALLOW_NUL, NULL) : NULL;
    place_list places = {0};
    list_places(root, &places);
    struct buffer changed = {0};
    if (places.count > 0) {
        remember(places.items[random_below(&dice, (int)places.count)]);
        mutate_place(places.items[random_below(&dice, (int)places.count)]);
        char *text = json_dumps(root, JSON_COMPACT);
        buffer_append(&changed, str_from(text));
        free(text);
    } else {
        changed = mutate_bytes(part);
    }
    array_free(&places);
    json_decref(root);
    return changed;
}

/* Longer parts are picked more often, but an empty one has a chance. */
static struct str pick_part(struct str input)
{
    const char *aim = input.data + random_below(&dice, (int)input.size + 1);
    struct str part = fuzz_next_part(&input);
    while (input.size > 0 && input.data <= aim)
        part = fuzz_next_part(&input);
    return part;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    if (!edges) {
        edges = json_loads(edge_values, JSON_ALLOW_NUL, NULL);
        words = json_load_file(getenv("FUZZ_WORDS"), 0, NULL);
        assert(edges && words);
    }
    dice = (struct random){seed};
    if (random_below(&dice, 16) == 0)
        return LLVMFuzzerMutate(data, size, room);

    const struct str part = pick_part((struct str){(const char *)data, size});
    const size_t start = (size_t)(part.data - (const char *)data);
    struct buffer changed = mutate_part(part);
    const size_t new_size = size - part.size + changed.size;
    const bool fits = new_size > 0 && new_size <= room;
    if (fits) {
        memmove(data + start + changed.size, data + start + part.size, size - start - part.size);
        memcpy(data + start, changed.data, changed.size);
    }
    buffer_free(&changed);
    return fits ? new_size : LLVMFuzzerMutate(data, size, room);
}
