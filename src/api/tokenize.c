/* The endpoints that use the tokenizer alone. */
#include "api/tokenize.h"

#include "api/emit.h"
#include "api/errors.h"
#include "api/prompt.h"

static void write_tokens(const struct api *api, const struct fields *fields, const int_array *ids,
                         struct buffer *out)
{
    emit_object(out, NULL);
    emit_int(out, "count", (int64_t)ids->count);
    emit_int(out, "max_model_len", engine_max_model_len(api->engine));
    emit_ints(out, "tokens", ids);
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

    int_array ids = {0};
    const bool ok = prompt_encode(api, fields, &ids, error);
    if (ok)
        write_tokens(api, fields, &ids, out);
    array_free(&ids);
    return ok;
}

bool tokenize_answer_inverse(const struct api *api, const struct fields *fields, struct buffer *out,
                             struct error *error)
{
    if (!json_is_array(fields->tokens))
        return field_fail(error, ERROR_MALFORMED, "tokens", "must be a list of token ids");
    if (!api_need_tokenizer(api, "tokens", error))
        return false;

    const int limit = MAX_OF(engine_vocab_size(api->engine), tokenizer_size(api->tokenizer));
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
