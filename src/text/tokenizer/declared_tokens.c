/* Collects the added and the special tokens from tokenizer_config.json. */
#include "text/tokenizer/declared_tokens.h"

#include "base/file.h"
#include "base/memory.h"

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

static json_t *collect(json_t *config)
{
    json_t *tokens = json_array();
    const char *id;
    json_t *token;
    json_object_foreach (json_object_get(config, "added_tokens_decoder"), id, token)
        json_array_append(tokens, token);
    for (size_t i = 0; i < COUNT_OF(special_keys); i++)
        add_special(tokens, json_object_get(config, special_keys[i]));
    return tokens;
}

json_t *declared_tokens_read(const char *folder, struct error *error)
{
    struct buffer path = {0};
    buffer_format(&path, "%s/tokenizer_config.json", folder);
    json_t *config = file_exists(path.data) ? file_read_json(path.data, error) : json_object();

    json_t *tokens = NULL;
    if (json_is_true(json_object_get(config, "split_special_tokens")))
        error_set(error, ERROR_UNSUPPORTED, "%s: split_special_tokens is not supported", path.data);
    else if (config)
        tokens = collect(config);
    json_decref(config);
    buffer_free(&path);
    return tokens;
}
