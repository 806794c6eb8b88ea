/* Gathers the settings from their files, and answers questions about them. */
#include "text/tokenizer/settings.h"

#include "base/array.h"
#include "base/file.h"

enum {
    MAX_STATED_LENGTH = 1 << 30 /* transformers writes 1e30 for "no limit" */
};

static const char *const special_keys[] = {
    "bos_token",
    "eos_token",
    "unk_token",
    "sep_token",
    "pad_token",
    "cls_token",
    "mask_token",
    "additional_special_tokens",
    "extra_special_tokens",
};

/* `declared` is a string, an object with a `content`, or a list or an object of those. */
static void add_special(json_t *tokens, json_t *declared)
{
    if (json_is_string(declared)) {
        json_array_append_new(tokens, json_pack("{sOsb}", "content", declared, "special", true));
    } else if (json_is_string(json_object_get(declared, "content"))) {
        json_object_set_new(declared, "special", json_true());
        json_array_append(tokens, declared);
    } else {
        size_t index;
        const char *name;
        json_t *item;
        json_array_foreach (declared, index, item)
            add_special(tokens, item);
        json_object_foreach (declared, name, item)
            add_special(tokens, item);
    }
}

/* An empty object if the folder has no such file. */
static json_t *read_optional(const char *folder, const char *name, struct error *error)
{
    struct buffer path = {0};
    buffer_format(&path, "%s/%s", folder, name);
    json_t *json = file_may_exist(path.data) ? file_read_json(path.data, error) : json_object();
    buffer_free(&path);
    return json;
}

struct numbered_token {
    const char *content;
    double id;
};

static int compare_ids(const void *left, const void *right)
{
    const struct numbered_token *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

/* added_tokens.json maps spellings to ids, in any order. */
static json_t *list_added_tokens(json_t *ids, const json_t *special)
{
    ARRAY(struct numbered_token) tokens = {0};
    const char *content;
    json_t *id;
    json_object_foreach (ids, content, id)
        array_push(&tokens, (struct numbered_token){content, json_number_value(id)});
    if (tokens.count > 0)
        qsort(tokens.items, tokens.count, sizeof *tokens.items, compare_ids);

    json_t *list = json_array();
    for (size_t i = 0; i < tokens.count; i++) {
        content = tokens.items[i].content;
        json_array_append_new(list, json_pack("{sssb}", "content", content, "special",
                                              json_object_get(special, content) != NULL));
    }
    array_free(&tokens);
    return list;
}

static void read_older_files(json_t *settings, const char *folder, struct error *error)
{
    json_t *map = read_optional(folder, "special_tokens_map.json", error);
    json_object_update(settings, map);
    json_decref(map);

    json_t *ids = read_optional(folder, "added_tokens.json", error);
    json_object_set_new(settings, "added_tokens_file", ids);
}

static void read_class(json_t *settings, const char *folder, struct error *error)
{
    json_t *config = read_optional(folder, "config.json", error);
    json_object_set(settings, "tokenizer_class", json_object_get(config, "tokenizer_class"));
    json_object_set(settings, "model_type", json_object_get(config, "model_type"));
    json_decref(config);
}

bool settings_add_model_type(json_t *settings, const char *folder, struct error *error)
{
    json_t *config = read_optional(folder, "config.json", error);
    json_object_set(settings, "model_type", json_object_get(config, "model_type"));
    json_decref(config);
    return !error->kind;
}

/* An object under "extra_special_tokens" names its tokens, and does not count as a list. */
static void keep_own_extra_tokens(json_t *settings)
{
    json_t *own = json_object_get(settings, "extra_special_tokens");
    json_t *older = json_object_get(settings, "additional_special_tokens");
    if (older && json_array_size(own) + json_object_size(own) == 0)
        own = older;
    if (!json_is_object(own))
        json_object_set(settings, SETTINGS_OWN_EXTRA_TOKENS, own);
}

json_t *settings_read(const char *folder, struct error *error)
{
    json_t *settings = read_optional(folder, "tokenizer_config.json", error);
    if (!settings)
        return NULL;

    if (json_is_true(json_object_get(settings, "split_special_tokens")))
        error_set(error, ERROR_UNSUPPORTED,
                  "%s/tokenizer_config.json: split_special_tokens is not supported", folder);
    keep_own_extra_tokens(settings);
    if (!json_object_get(settings, "added_tokens_decoder"))
        read_older_files(settings, folder, error);
    if (!json_is_string(json_object_get(settings, "tokenizer_class")))
        read_class(settings, folder, error);
    if (!error->kind)
        return settings;
    json_decref(settings);
    return NULL;
}

static json_t *list_special_tokens(json_t *settings)
{
    json_t *special = json_array();
    for (size_t i = 0; i < COUNT_OF(special_keys); i++)
        add_special(special, json_object_get(settings, special_keys[i]));
    return special;
}

json_t *settings_special_tokens(json_t *settings)
{
    json_t *special = list_special_tokens(settings), *by_content = json_object(), *token;
    size_t index;
    json_array_foreach (special, index, token)
        json_object_set(by_content, json_string_value(json_object_get(token, "content")), token);
    json_decref(special);
    return by_content;
}

json_t *settings_tokens(json_t *settings)
{
    json_t *special = list_special_tokens(settings), *token;
    json_t *by_content = settings_special_tokens(settings);
    json_t *tokens = list_added_tokens(json_object_get(settings, "added_tokens_file"), by_content);
    const char *id;
    json_object_foreach (json_object_get(settings, "added_tokens_decoder"), id, token)
        json_array_append(tokens, token);
    json_array_extend(tokens, special);
    json_decref(special);
    json_decref(by_content);
    return tokens;
}

json_t *settings_token(const json_t *settings, const char *key)
{
    json_t *token = json_object_get(settings, key);
    return json_is_object(token) ? json_object_get(token, "content") : token;
}

json_t *settings_token_ids(const json_t *settings)
{
    json_t *ids = json_object(), *token;
    json_object_update(ids, json_object_get(settings, "added_tokens_file"));
    const char *id;
    json_object_foreach (json_object_get(settings, "added_tokens_decoder"), id, token)
        json_object_set_new(ids, json_string_value(json_object_get(token, "content")),
                            json_real(strtod(id, NULL)));
    return ids;
}

bool settings_cut_left(const json_t *settings)
{
    const char *side = json_string_value(json_object_get(settings, "truncation_side"));
    return side && strcmp(side, "left") == 0;
}

bool settings_give_types(const json_t *settings, bool otherwise)
{
    const json_t *names = json_object_get(settings, "model_input_names");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (name && strcmp(name, "token_type_ids") == 0)
            return true;
    }
    return !json_is_array(names) && otherwise;
}
