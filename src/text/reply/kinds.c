/* Finds the kinds of value that a schema admits, and reads a bare text as one of them. */
#include "text/reply/kinds.h"

#include "base/memory.h"
#include "text/schema/uri.h"

enum {
    MAX_VISITS = 512, /* of schemas and of an enum's values, for one property */
    MAX_POINTER_SIZE = 512,
    LONGEST_WORD = 5,
};

static const struct {
    const char *name;
    unsigned kinds;
    const char *first_bytes;
} types[] = {
    {"string", KIND_STRING, ""},
    {"null", KIND_NULL, "nN"},
    {"boolean", KIND_BOOLEAN, "tTfF"},
    {"integer", KIND_INTEGER, ""},
    {"number", KIND_INTEGER | KIND_FRACTION, "-0123456789"},
    {"array", KIND_ARRAY, "["},
    {"object", KIND_OBJECT, "{"},
};

/* The templates print these values as Python does. */
static const struct {
    const char *spellings, *json;
    enum kind kind;
} words[] = {
    {"null|None", "null", KIND_NULL},
    {"true|True", "true", KIND_BOOLEAN},
    {"false|False", "false", KIND_BOOLEAN},
};

struct walk {
    const json_t *root;
    int visits;
};

static unsigned of_value(const json_t *value)
{
    static const unsigned kinds[] = {
        [JSON_OBJECT] = KIND_OBJECT, [JSON_ARRAY] = KIND_ARRAY,
        [JSON_STRING] = KIND_STRING, [JSON_INTEGER] = KIND_INTEGER,
        [JSON_TRUE] = KIND_BOOLEAN,  [JSON_FALSE] = KIND_BOOLEAN,
        [JSON_NULL] = KIND_NULL,     [JSON_REAL] = KIND_INTEGER | KIND_FRACTION,
    };
    return kinds[json_typeof(value)];
}

static unsigned of_type(const json_t *type)
{
    for (size_t i = 0; json_is_string(type) && i < COUNT_OF(types); i++) {
        if (strcmp(json_string_value(type), types[i].name) == 0)
            return types[i].kinds;
    }
    return ALL_KINDS;
}

static unsigned of_any(struct walk *walk, const json_t *list, unsigned (*of_item)(const json_t *))
{
    unsigned kinds = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (++walk->visits > MAX_VISITS)
            return ALL_KINDS;
        kinds |= of_item(json_array_get(list, i));
    }
    return kinds ? kinds : ALL_KINDS;
}

/* NULL for all but a pointer into the document. */
static const json_t *follow(const json_t *root, const char *reference)
{
    if (!reference || *reference != '#' || strnlen(reference, MAX_POINTER_SIZE) == MAX_POINTER_SIZE)
        return NULL;

    struct arena arena = {0};
    struct buffer step = {0};
    const char *pointer = uri_fragment(&arena, reference).data;
    while (root && *pointer == '/') {
        pointer = uri_next_step(pointer, &step);
        const char *key = buffer_str(&step).data;
        root = json_is_array(root) ? json_array_get(root, strtoul(key, NULL, 10))
                                   : json_object_get(root, key);
    }
    root = *pointer ? NULL : root;
    buffer_free(&step);
    arena_free(&arena);
    return root;
}

/* The kinds of the schema's own values or, with a name, of that property of theirs. */
static unsigned visit(struct walk *walk, const json_t *schema, const char *name)
{
    if (!schema || ++walk->visits > MAX_VISITS)
        return ALL_KINDS;

    unsigned kinds;
    if (name) {
        kinds = visit(walk, json_object_get(json_object_get(schema, "properties"), name), NULL);
    } else {
        const json_t *type = json_object_get(schema, "type");
        const json_t *constant = json_object_get(schema, "const");
        kinds = json_is_array(type) ? of_any(walk, type, of_type) : of_type(type);
        kinds &= of_any(walk, json_object_get(schema, "enum"), of_value);
        kinds &= constant ? of_value(constant) : ALL_KINDS;
    }
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    kinds &= visit(walk, follow(walk->root, reference), name);

    const json_t *all = json_object_get(schema, "allOf");
    for (size_t i = 0; i < json_array_size(all) && walk->visits <= MAX_VISITS; i++)
        kinds &= visit(walk, json_array_get(all, i), name);

    for (const char *const *key = (const char *[]){"anyOf", "oneOf", NULL}; *key; key++) {
        const json_t *branches = json_object_get(schema, *key);
        unsigned some = 0;
        for (size_t i = 0; i < json_array_size(branches) && some != ALL_KINDS; i++)
            some |= visit(walk, json_array_get(branches, i), name);
        kinds &= some ? some : ALL_KINDS;
    }
    return kinds;
}

unsigned kinds_of_property(const json_t *schema, const char *name, int *visits)
{
    struct walk walk = {schema};
    const unsigned kinds = visit(&walk, schema, name);
    *visits = walk.visits;
    return kinds;
}

unsigned kinds_narrow(unsigned kinds, struct str start)
{
    if (!(kinds & KIND_STRING) || start.size == 0)
        return kinds;
    unsigned possible = KIND_STRING;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (memchr(types[i].first_bytes, start.data[0], strlen(types[i].first_bytes)))
            possible |= types[i].kinds;
    }
    if (start.size > LONGEST_WORD)
        possible &= ~(KIND_NULL | KIND_BOOLEAN);
    return kinds & possible;
}

struct str kinds_read(unsigned kinds, struct str text)
{
    if (kinds & KIND_STRING) {
        kinds = kinds_narrow(kinds, text) & ~KIND_STRING;
    } else {
        kinds = ALL_KINDS;
        text = str_trim(text);
    }
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (kinds & words[i].kind && str_is_among(text, str_from(words[i].spellings)))
            return str_from(words[i].json);
    }

    /* The text itself is passed on, so no integer is too large. */
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
    json_t *value = json_loadb(text.data, text.size, flags, NULL);
    unsigned kind = value ? of_value(value) : 0;
    if (json_is_real(value) && memchr(text.data, '.', text.size))
        kind = KIND_FRACTION;
    json_decref(value);
    return kinds & kind ? text : STR("");
}
