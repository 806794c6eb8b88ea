/* The global functions: Jinja's, and the two that transformers adds. */
#include <time.h>

#include "text/template/builtin.h"

enum {
    MAX_RANGE = 100000 /* as in Jinja's sandbox */
};

BUILTIN(range)
{
    bool stop_only = arguments->items[1].kind == VALUE_MISSING;
    int64_t start = stop_only ? 0 : jinja_as_int(run, arguments->items[0]);
    int64_t stop = jinja_as_int(run, arguments->items[stop_only ? 0 : 1]);
    int64_t step = jinja_as_int(run, value_or(arguments->items[2], value_int(1)));
    if (step == 0)
        jinja_raise(run, "a range's step cannot be zero");

    uint64_t count = 0;
    if (step > 0 && start < stop)
        count = ((uint64_t)stop - start - 1) / step + 1;
    else if (step < 0 && start > stop)
        count = ((uint64_t)start - stop - 1) / -(uint64_t)step + 1;
    if (count > MAX_RANGE)
        jinja_raise(run, "a range cannot have more than %d items", MAX_RANGE);
    return (struct value){VALUE_RANGE, .range = {start, step, count}};
}

static void add_pairs(struct run *run, struct dict *dict, struct value source)
{
    jinja_require_defined(run, source);
    if (source.kind == VALUE_DICT)
        source = jinja_dict_view(run, source.dict, VALUE_DICT_ITEMS);

    struct list pairs = jinja_items(run, source);
    for (size_t i = 0; i < pairs.count; i++) {
        struct list pair = jinja_items(run, pairs.items[i]);
        if (pair.count != 2)
            jinja_raise(run, "a dict is made of pairs, not of %zu values", pair.count);
        jinja_dict_set(run, dict, pair.items[0], pair.items[1]);
    }
}

void jinja_check_namespace_key(struct run *run, struct value key)
{
    if (key.kind == VALUE_STRING && str_starts_with(key.text, STR("_")))
        jinja_raise(run, "a namespace cannot hold '%.*s', which starts with an underscore",
                    STR_ARGS(key.text));
}

BUILTIN(make_dict)
{
    struct dict *dict = jinja_new_dict(run);
    if (arguments->count > 1)
        jinja_raise(run, "a dict or namespace takes at most one argument without a name");
    if (arguments->count == 1)
        add_pairs(run, dict, arguments->items[0]);

    const struct dict *keywords = &arguments->keywords;
    for (size_t i = 0; i < keywords->count; i++)
        jinja_dict_set(run, dict, keywords->entries[i].key, keywords->entries[i].value);
    for (size_t i = 0; arguments->variant == VALUE_NAMESPACE && i < dict->count; i++)
        jinja_check_namespace_key(run, dict->entries[i].key);
    return (struct value){arguments->variant, .dict = dict};
}

BUILTIN(raise_exception)
{
    jinja_raise(run, "%.*s", STR_ARGS(jinja_to_string(run, arguments->items[0]).text));
}

/* Python gives its format to the C library too, except for these. */
static void refuse_python_directives(struct run *run, const char *format)
{
    for (const char *at = strchr(format, '%'); at && at[1]; at = strchr(at + 2, '%'))
        if (strchr("fzZ:", at[1]))
            jinja_unsupported(run, "%%%c in strftime_now", at[1]);
}

BUILTIN(strftime_now)
{
    struct str format = jinja_as_text(run, arguments->items[0]);
    size_t capacity = 256 * (format.size + 1);
    char *text = jinja_alloc(run, capacity, 1);
    const char *c_format = arena_copy(run->arena, format).data;
    refuse_python_directives(run, c_format);
    jinja_spend(run, 100 + format.size);

    time_t now = time(NULL);
    struct tm local;
    localtime_r(&now, &local);
    return value_string((struct str){text, strftime(text, capacity, c_format, &local)});
}

const struct builtin jinja_globals[] = {
    {"dict", make_dict, "*", .variant = VALUE_DICT},
    {"namespace", make_dict, "*", .variant = VALUE_NAMESPACE},
    {"raise_exception", raise_exception, "message", 1},
    {"range", range, "- - -", 1},
    {"strftime_now", strftime_now, "format", 1},

    {"cycler"},
    {"joiner"},
    {"lipsum"},
    {0},
};
