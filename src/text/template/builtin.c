/* Finding a builtin, and matching a call's arguments to its parameters. */
#include "text/template/builtin.h"

enum {
    MAX_PARAMETERS = 4
};

const struct builtin *jinja_find_builtin(const struct builtin *table, struct str name)
{
    for (; name.size > 0 && table->name; table++)
        if (table->name[0] == name.data[0] && str_equal(str_from(table->name), name))
            return table;
    return NULL;
}

const struct builtin *jinja_find_filter(struct str name)
{
    const struct builtin *filter = jinja_find_builtin(jinja_value_filters, name);
    if (!filter)
        filter = jinja_find_builtin(jinja_text_filters, name);
    return filter ? filter : jinja_find_builtin(jinja_list_filters, name);
}

size_t jinja_find_word(const char *words, struct str word)
{
    for (size_t position = 0; *words; position++) {
        size_t size = strcspn(words, " ");
        if (str_equal((struct str){words, size}, word))
            return position;
        words += size + (words[size] == ' ');
    }
    return STR_NOT_FOUND;
}

static size_t count_words(const char *words)
{
    size_t count = *words != '\0';
    for (; *words; words++)
        count += *words == ' ';
    return count;
}

static void bind_arguments(struct run *run, const struct builtin *builtin,
                           const struct arguments *given, struct value *items)
{
    const char *parameters = builtin->parameters ? builtin->parameters : "";
    size_t most = count_words(parameters);
    if (given->count > most)
        jinja_raise(run, "'%s' takes at most %zu arguments", builtin->name, most);
    for (size_t i = 0; i < given->count; i++)
        items[i] = given->items[i];

    for (size_t i = 0; i < given->keywords.count; i++) {
        const struct entry *keyword = &given->keywords.entries[i];
        size_t position = jinja_find_word(parameters, keyword->key.text);
        if (position == STR_NOT_FOUND || position < given->count)
            jinja_raise(run, "'%s' got an unexpected argument '%.*s'", builtin->name,
                        STR_ARGS(keyword->key.text));
        items[position] = keyword->value;
    }

    for (size_t i = 0; i < builtin->required; i++)
        if (items[i].kind == VALUE_MISSING)
            jinja_raise(run, "'%s' needs %zu arguments", builtin->name, builtin->required);
}

struct value jinja_call_builtin(struct run *run, const struct builtin *builtin, struct value self,
                                const struct arguments *given)
{
    if (!builtin->call)
        jinja_unsupported(run, "'%s'", builtin->name);

    struct value items[MAX_PARAMETERS] = {0};
    struct arguments arguments = *given;
    if (!builtin->parameters || builtin->parameters[0] != '*') {
        bind_arguments(run, builtin, given, items);
        arguments = (struct arguments){.items = items, .count = MAX_PARAMETERS};
    }
    arguments.variant = builtin->variant;

    jinja_enter(run);
    struct value result = builtin->call(run, self, &arguments);
    jinja_leave(run);
    return result;
}
