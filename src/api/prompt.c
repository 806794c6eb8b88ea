/* Turns prompts into token ids, and back. */
#include "api/prompt.h"

#include "api/errors.h"
#include "api/messages.h"

const char *prompt_field(const struct fields *fields)
{
    return fields->endpoint == ENDPOINT_CHAT || fields->messages ? "messages" : "prompt";
}

static bool is_prompt_list(const json_t *prompt)
{
    const json_t *first = json_array_get(prompt, 0);
    return json_is_string(first) || json_is_array(first);
}

/* Many clients wrap even one prompt in a list. */
static const json_t *first_prompt(const json_t *prompt)
{
    return is_prompt_list(prompt) ? json_array_get(prompt, 0) : prompt;
}

bool prompt_read_ids(const json_t *list, const char *field, int limit, int_array *ids,
                     struct error *error)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item))
            return field_fail(error, ERROR_MALFORMED, field, "has no token id at index %zu", i);

        const long long id = json_integer_value(item);
        if (id < 0 || id >= limit)
            return field_fail(error, ERROR_INVALID, field,
                              "holds token id %lld, which is out of vocabulary (0 to %d)", id,
                              limit - 1);
        array_push(ids, (int32_t)id);
    }
    return true;
}

static bool encode_text(const struct api *api, const struct fields *fields, struct str text,
                        int_array *ids, struct error *error)
{
    const int context = engine_max_model_len(api->engine);
    if (fields->endpoint != ENDPOINT_TOKENIZE &&
        text.size > context * tokenizer_longest_token(api->tokenizer))
        return field_fail(error, ERROR_INVALID, prompt_field(fields),
                          "is too long. This model's maximum context length is %d tokens, which "
                          "cannot hold the prompt's %zu bytes.",
                          context, text.size);

    const struct encode_options options = {.add_special_tokens = fields->add_special_tokens};
    if (tokenizer_encode(api->tokenizer, text, options, ids, error))
        return true;
    error->kind = ERROR_INVALID;
    error_prefix(error, "cannot be tokenized");
    errors_blame(error, prompt_field(fields));
    return false;
}

static bool encode_messages(const struct api *api, const struct fields *fields, int_array *ids,
                            struct error *error)
{
    struct buffer text = {0};
    const bool ok = api_need_tokenizer(api, "messages", error) &&
                    messages_render(api->template, fields, &text, error) &&
                    encode_text(api, fields, buffer_str(&text), ids, error);
    buffer_free(&text);
    return ok;
}

bool prompt_encode(const struct api *api, const struct fields *fields, int_array *ids,
                   struct error *error)
{
    if (fields->endpoint == ENDPOINT_CHAT || fields->messages)
        return encode_messages(api, fields, ids, error);

    if (is_prompt_list(fields->prompt) && json_array_size(fields->prompt) > 1)
        return field_fail(error, ERROR_UNSUPPORTED, "prompt",
                          "is not supported as a list of several: send one request for each");

    const json_t *prompt = first_prompt(fields->prompt);
    if (json_is_array(prompt))
        return prompt_read_ids(prompt, "prompt", engine_vocab_size(api->engine), ids, error);
    if (!json_is_string(prompt))
        return field_fail(error, ERROR_MALFORMED, "prompt",
                          "must be a string or a list of token ids");
    return api_need_tokenizer(api, "prompt", error) &&
           encode_text(api, fields, fields_text(prompt), ids, error);
}

void prompt_decode(const struct tokenizer *tokenizer, const int_array *ids, struct buffer *text)
{
    struct detokenizer *detokenizer = detokenizer_create(tokenizer, (struct decode_options){0});
    for (size_t i = 0; i < ids->count; i++)
        detokenizer_push(detokenizer, ids->items[i], text);
    detokenizer_finish(detokenizer, text);
    detokenizer_free(detokenizer);
}

void prompt_echo(const struct api *api, const struct fields *fields, const int_array *ids,
                 struct buffer *text)
{
    const json_t *prompt = first_prompt(fields->prompt);
    if (json_is_string(prompt))
        buffer_append(text, fields_text(prompt));
    else if (api->tokenizer)
        prompt_decode(api->tokenizer, ids, text);
}
