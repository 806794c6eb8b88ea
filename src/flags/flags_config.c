/* --config: turns the keys of a YAML file into mentions of flags. */
#include "flags/flags_parts.h"
#include "flags/yaml_file.h"

static bool add_values(json_t *value, struct mention *mention, struct arena *arena,
                       struct error *error)
{
    const struct flag *flag = mention->known->flag;
    const bool is_list = json_is_array(value) && mention->keys.size == 0;
    const size_t count = is_list ? json_array_size(value) : 1;
    if (flag->kind != FLAG_LIST && count > 1)
        return error_fail(error, ERROR_MALFORMED, "--%s takes one value, not a list", flag->name);

    const char **items = arena_alloc(arena, count, sizeof *items);
    mention->values = (struct text_list){items, (int)count};
    for (size_t i = 0; i < count; i++) {
        json_t *item = is_list ? json_array_get(value, i) : value;
        if ((json_is_boolean(item) || json_is_null(item)) && mention->keys.size == 0)
            return error_fail(
                error, ERROR_MALFORMED,
                "--%s needs a value, and YAML reads this one as %s; quotes make it text",
                flag->name, yaml_spell(item, arena));
        items[i] = yaml_spell(item, arena);
    }
    return true;
}

static bool read_entry(const known_flags *known, const char *key, json_t *value,
                       struct mention *mention, struct arena *arena, struct error *error)
{
    if (!flags_look_up(known, str_from(arena_format(arena, "--%s", key)), mention, error))
        return false;
    const struct flag *flag = mention->known->flag;
    if (strcmp(flag->name, "config") == 0)
        return error_fail(error, ERROR_UNSUPPORTED, "one file cannot include another");

    const bool is_empty = json_is_null(value) || (json_is_array(value) && !json_array_size(value));
    if (is_empty && flag->guards)
        return error_fail(error, ERROR_MALFORMED, "--%s is blank; to do without it, leave it out",
                          flag->name);
    if ((is_empty && mention->keys.size == 0) || (flag->may_be_bare && json_is_true(value))) {
        mention->known = NULL;
        return true;
    }
    if (flag->kind != FLAG_BOOL)
        return add_values(value, mention, arena, error);

    mention->negated ^= json_is_false(value);
    return json_is_boolean(value) ||
           error_fail(error, ERROR_MALFORMED, "--%s takes true or false, without quotes",
                      flag->name);
}

bool flags_read_config(const char *path, const known_flags *known, mentions *found,
                       struct arena *arena, struct error *error)
{
    json_t *lines = json_object();
    json_t *config = yaml_read_file(path, lines, error);

    const char *key;
    json_t *value;
    json_object_foreach (config, key, value) {
        const int line = (int)json_integer_value(json_object_get(lines, key));
        struct mention mention = {
            .place = arena_format(arena, "%s, line %d, key '%.80s'", path, line, key),
        };
        if (!read_entry(known, key, value, &mention, arena, error)) {
            error_prefix(error, "%s", mention.place);
            break;
        }
        if (mention.known)
            array_push(found, mention);
    }
    json_decref(config);
    json_decref(lines);
    return error->kind == ERROR_NONE;
}
