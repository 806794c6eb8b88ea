/* Turns prompts into token ids, and back. */
#include "api/request/prompt.h"

#include "api/errors.h"
#include "api/media/media.h"
#include "api/request/messages.h"

void prompt_free(struct prompt *prompt)
{
    array_free(&prompt->ids);
    buffer_free(&prompt->echo);
    json_decref(prompt->style.tools);
    if (prompt->media)
        media_job_release(prompt->media);
    json_decref(prompt->source);
}

const char *prompt_field(const struct fields *fields)
{
    return fields->endpoint == ENDPOINT_CHAT || fields->messages ? "messages" : "prompt";
}

static bool has_prompt_list(const struct fields *fields)
{
    const json_t *first = json_array_get(fields->prompt, 0);
    return !fields->is_offline && (json_is_string(first) || json_is_array(first));
}

size_t prompt_count(const struct fields *fields)
{
    return has_prompt_list(fields) ? json_array_size(fields->prompt) : 1;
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
    const bool must_fit =
        fields->endpoint != ENDPOINT_TOKENIZE && fields->truncate_prompt_tokens == FIELD_UNSET;
    if (must_fit && text.size > context * tokenizer_longest_token(api->tokenizer))
        return field_fail(error, ERROR_INVALID, prompt_field(fields),
                          "is too long. This model's maximum context length is %d tokens, which "
                          "cannot hold the prompt's %zu bytes.",
                          context, text.size);

    const struct encode_options options = {.add_special_tokens = fields->add_special_tokens};
    if (tokenizer_encode(api->tokenizer, text, options, ids, error))
        return true;
    if (!error_is_passing(error))
        error->kind = ERROR_INVALID;
    error_prefix(error, "cannot be tokenized");
    errors_blame(error, prompt_field(fields));
    return false;
}

/* As transformers' processors do, whose templates may count on it. */
static bool lacks_bos(const struct api *api, const struct fields *fields, struct str text)
{
    const json_t *asked = json_object_get(fields->body, "add_special_tokens");
    const struct str bos = chat_template_special_token(api->template, "bos_token");
    return api->media && (!asked || json_is_null(asked)) && !str_starts_with(text, bos);
}

static bool encode_messages(struct prompt *prompt, const struct api *api,
                            const struct fields *fields, struct error *error)
{
    struct buffer text = {0};
    struct fields settled = *fields;
    bool ok = api_need_tokenizer(api, "messages", error) &&
              messages_render(api, fields, &text, &prompt->style, error);
    settled.add_special_tokens |= ok && lacks_bos(api, fields, buffer_str(&text));
    ok = ok && encode_text(api, &settled, buffer_str(&text), &prompt->ids, error);
    if (ok && fields->is_offline) {
        buffer_append(&prompt->echo, buffer_str(&text));
        json_decref(prompt->style.tools);
        prompt->style = (struct reply_style){0};
    }
    buffer_free(&text);
    return ok;
}

static bool encode(const struct api *api, const struct fields *fields, const json_t *given,
                   int_array *ids, struct error *error)
{
    if (json_is_array(given))
        return prompt_read_ids(given, "prompt", api->vocab_size, ids, error);
    if (!json_is_string(given))
        return field_fail(error, ERROR_MALFORMED, "prompt",
                          "must be a string, a list of token ids, or a list of either");
    return api_need_tokenizer(api, "prompt", error) &&
           encode_text(api, fields, str_from_json(given), ids, error);
}

/* -1 keeps what leaves room for the answer. */
static size_t tokens_to_keep(const struct api *api, const struct fields *fields)
{
    if (fields->truncate_prompt_tokens != -1)
        return fields->truncate_prompt_tokens == FIELD_UNSET
                   ? SIZE_MAX
                   : (size_t)fields->truncate_prompt_tokens;
    const int64_t usual = fields->endpoint == ENDPOINT_COMPLETIONS ? COMPLETION_DEFAULT_TOKENS : 1;
    const int64_t answer = fields->max_tokens == FIELD_UNSET ? usual : fields->max_tokens;
    return (size_t)MAX_OF(engine_max_model_len(api->engine) - answer, 1);
}

/* Returns whether anything was cut. As in vLLM, the tokens that the tokenizer has put before a text
 * stay, unless the request names a side. */
static bool truncate_ids(const struct api *api, const struct fields *fields, bool from_text,
                         int_array *ids)
{
    const size_t keep = tokens_to_keep(api, fields);
    if (ids->count <= keep)
        return false;

    size_t head = 0;
    if (str_equal(str_from_json(fields->truncation_side), STR("right")))
        head = keep;
    else if (!fields->truncation_side && from_text && fields->add_special_tokens)
        head = MIN_OF(tokenizer_leading_tokens(api->tokenizer), keep);

    const size_t tail = keep - head;
    memmove(ids->items + head, ids->items + ids->count - tail, tail * sizeof *ids->items);
    ids->items = memory_resize(ids->items, keep, sizeof *ids->items);
    ids->count = ids->capacity = keep;
    return true;
}

static json_t *copy_source(const json_t *body)
{
    static const char *const names[] = {"messages",
                                        "documents",
                                        "tools",
                                        "tool_choice",
                                        "chat_template",
                                        "chat_template_kwargs",
                                        "reasoning_effort",
                                        "add_special_tokens",
                                        "add_generation_prompt",
                                        "continue_final_message",
                                        "mm_processor_kwargs",
                                        "media_io_kwargs"};
    json_t *source = json_object();
    for (size_t i = 0; i < COUNT_OF(names); i++)
        json_object_set(source, names[i], json_object_get(body, names[i]));
    return source;
}

static bool add_media(struct prompt *prompt, const struct api *api, const struct fields *fields,
                      struct error *error)
{
    struct media_layout *layout = media_job_layout(fields->media, error);
    if (!layout_make(layout, engine_senses(api->engine), &prompt->ids, error)) {
        errors_blame(error, prompt_field(fields));
        return false;
    }
    prompt->media = media_job_hold(fields->media);
    prompt->layout = layout;
    prompt->source = api->transfer.prefill ? copy_source(fields->body) : NULL;
    return prompt->ids.count <= tokens_to_keep(api, fields) ||
           field_fail(error, ERROR_INVALID, "truncate_prompt_tokens",
                      "cannot cut a prompt with media, which has %zu tokens", prompt->ids.count);
}

bool prompt_read(struct prompt *prompt, const struct api *api, const struct fields *fields,
                 size_t index, struct error *error)
{
    const bool is_chat = fields->endpoint == ENDPOINT_CHAT || fields->messages;
    const json_t *given =
        has_prompt_list(fields) ? json_array_get(fields->prompt, index) : fields->prompt;
    if (is_chat ? !encode_messages(prompt, api, fields, error)
                : !encode(api, fields, given, &prompt->ids, error))
        return false;
    if (fields->media && !add_media(prompt, api, fields, error))
        return false;
    const bool cut = truncate_ids(api, fields, !json_is_array(given), &prompt->ids);

    if (!fields->echo || fields->is_offline)
        return true;
    if (is_chat)
        messages_echo(api, fields, &prompt->echo);
    else if (json_is_string(given) && !cut)
        buffer_append(&prompt->echo, str_from_json(given));
    else if (api->tokenizer)
        prompt_decode(api->tokenizer, &prompt->ids, &prompt->echo);
    return true;
}

void prompt_decode(const struct tokenizer *tokenizer, const int_array *ids, struct buffer *text)
{
    struct detokenizer *detokenizer = detokenizer_create(tokenizer, (struct decode_options){0});
    for (size_t i = 0; i < ids->count; i++)
        detokenizer_push(detokenizer, ids->items[i], text);
    detokenizer_finish(detokenizer, text);
    detokenizer_free(detokenizer);
}
