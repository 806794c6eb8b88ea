/* The endpoints that use the tokenizer alone. */
#include "api/tokenize.h"

#include "api/emit.h"
#include "api/errors.h"
#include "api/request/prompt.h"

static void write_tokens(const struct api *api, const struct fields *fields,
                         const struct prompt *prompt, struct buffer *out)
{
    const int_array *ids = &prompt->ids;
    emit_object(out, NULL);
    emit_int(out, "count", (int64_t)ids->count);
    emit_int(out, "max_model_len", engine_max_model_len(api->engine));
    emit_ints(out, "tokens", ids);
    if (fields->is_offline)
        emit_text(out, "prompt", buffer_str(&prompt->echo));
    if (fields->return_token_strs) {
        emit_array(out, "token_strs");
        for (size_t i = 0; i < ids->count; i++)
            emit_text(out, NULL, tokenizer_spelling(api->tokenizer, ids->items[i]));
        emit_array_end(out);
    } else {
        emit_null(out, "token_strs");
    }
    emit_object_end(out);
}

bool tokenize_answer(const struct api *api, const struct fields *fields, struct buffer *out,
                     struct error *error)
{
    if (fields->messages ? fields->prompt != NULL : !json_is_string(fields->prompt))
        return field_fail(error, ERROR_MALFORMED, "prompt",
                          "must be a string, or be left out in favour of `messages`");

    struct prompt prompt = {0};
    const bool ok = prompt_read(&prompt, api, fields, 0, error);
    if (ok)
        write_tokens(api, fields, &prompt, out);
    prompt_free(&prompt);
    return ok;
}

bool tokenize_answer_inverse(const struct api *api, const struct fields *fields, struct buffer *out,
                             struct error *error)
{
    if (!json_is_array(fields->tokens))
        return field_fail(error, ERROR_MALFORMED, "tokens", "must be a list of token ids");
    if (!api_need_tokenizer(api, "tokens", error))
        return false;

    const int limit = MAX_OF(api->vocab_size, tokenizer_size(api->tokenizer));
    int_array ids = {0};
    const bool ok = prompt_read_ids(fields->tokens, "tokens", limit, &ids, error);
    if (ok) {
        struct buffer text = {0};
        prompt_decode(api->tokenizer, &ids, &text);
        emit_object(out, NULL);
        emit_text(out, "prompt", buffer_str(&text));
        emit_object_end(out);
        buffer_free(&text);
    }
    array_free(&ids);
    return ok;
}

/* The file's numbers were all read as reals, and it may spell a token as an object. */
static void write_setting(json_t *value, struct buffer *out)
{
    json_t *content = json_object_get(value, "content");
    const double number = json_number_value(value);
    const char *key;
    size_t i;
    json_t *item;

    if (json_is_string(value) || json_is_string(content)) {
        emit_text(out, NULL, str_from_json(content ? content : value));
    } else if (json_is_object(value)) {
        emit_object(out, NULL);
        json_object_foreach (value, key, item) {
            emit_key(out, str_from(key));
            write_setting(item, out);
        }
        emit_object_end(out);
    } else if (json_is_array(value)) {
        emit_array(out, NULL);
        json_array_foreach (value, i, item)
            write_setting(item, out);
        emit_array_end(out);
    } else if (json_is_number(value)) {
        emit_number(out, NULL, number);
    } else if (json_is_boolean(value)) {
        emit_bool(out, NULL, json_is_true(value));
    } else {
        emit_null(out, NULL);
    }
}

void tokenize_write_info(const struct api *api, struct buffer *out)
{
    json_t *settings = api->template ? chat_template_settings(api->template) : json_object();
    write_setting(settings, out);
    json_decref(settings);
}
