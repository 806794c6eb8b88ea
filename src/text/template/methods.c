/* Which methods each type has, and those of dicts and lists. */
#include "text/template/builtin.h"

BUILTIN(dict_get)
{
    struct value fallback = value_or(arguments->items[1], value_none());
    return value_or(jinja_dict_get(run, self.dict, arguments->items[0]), fallback);
}

BUILTIN(dict_view)
{
    return jinja_dict_view(run, self.dict, arguments->variant);
}

/* Nothing can change a list or a dict, so it serves as its own copy. */
BUILTIN(copy)
{
    return self;
}

BUILTIN(sequence_count)
{
    struct list items = jinja_items(run, self);
    int64_t count = 0;
    for (size_t i = 0; i < items.count; i++)
        count += jinja_equal(run, items.items[i], arguments->items[0]);
    return value_int(count);
}

BUILTIN(sequence_index)
{
    if (arguments->items[1].kind != VALUE_MISSING)
        jinja_unsupported(run, "'index' on a part of a list");

    struct list items = jinja_items(run, self);
    for (size_t i = 0; i < items.count; i++)
        if (jinja_equal(run, items.items[i], arguments->items[0]))
            return value_int((int64_t)i);
    jinja_raise(run, "'index' did not find the value");
}

static const struct builtin dict_methods[] = {
    {"get", dict_get, "- -", 1},
    {"items", dict_view, .variant = VALUE_DICT_ITEMS},
    {"keys", dict_view, .variant = VALUE_DICT_KEYS},
    {"values", dict_view, .variant = VALUE_DICT_VALUES},
    {"copy", copy},
    {"fromkeys"},
    {0},
};

static const struct builtin list_methods[] = {
    {"copy", copy},
    {"count", sequence_count, "-", 1},
    {"index", sequence_index, "- - -", 1},
    {0},
};

static const struct type {
    const struct builtin *methods;
    const char *forbidden;   /* methods that change their object, which the sandbox hides */
    const char *unsupported; /* attributes that are not methods, or that no template needs */
} types[VALUE_FUNCTION + 1] = {
    [VALUE_STRING] = {jinja_string_methods},
    [VALUE_DICT] = {dict_methods, "clear pop popitem setdefault update"},
    [VALUE_LIST] = {list_methods, "append clear extend insert pop remove reverse sort"},
    [VALUE_TUPLE] = {list_methods + 1}, /* all but `copy` */
    [VALUE_RANGE] = {list_methods + 1, .unsupported = "start stop step"},
    [VALUE_INT] = {.unsupported = "real imag numerator denominator bit_length bit_count to_bytes"},
    [VALUE_FLOAT] = {.unsupported = "real imag is_integer hex as_integer_ratio"},
};

struct value jinja_bind(struct run *run, const struct builtin *method, struct value object)
{
    if (!method)
        return (struct value){VALUE_MISSING};
    const struct value *self = jinja_copy_list(run, &object, 1).items;
    return (struct value){VALUE_FUNCTION, .function = method, .self = self};
}

static bool is_among(const char *words, struct str name)
{
    return words && jinja_find_word(words, name) != STR_NOT_FOUND;
}

struct value jinja_method(struct run *run, struct value object, struct str name)
{
    const struct type *type = &types[object.kind == VALUE_BOOL ? VALUE_INT : object.kind];
    if (is_among(type->forbidden, name))
        return (struct value){VALUE_UNDEFINED, .forbidden = true, .text = name};
    if (is_among(type->unsupported, name))
        jinja_unsupported(run, "'%s.%.*s'", jinja_type_name(object), STR_ARGS(name));
    return jinja_bind(run, type->methods ? jinja_find_builtin(type->methods, name) : NULL, object);
}
