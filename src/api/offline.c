/* Describes a model to the Python package. */
#include "api/offline.h"

#include <math.h>

#include "api/emit.h"

void offline_write_model(const struct api *api, struct buffer *out)
{
    const struct defaults *defaults = &api->defaults;
    emit_object(out, NULL);
    emit_string(out, "task", pooler_task_name(engine_task(api->engine).pooler->task));
    emit_object(out, "defaults");
    emit_number(out, "temperature", defaults->temperature);
    emit_number(out, "top_p", defaults->top_p);
    emit_number(out, "top_k", defaults->top_k);
    emit_number(out, "min_p", defaults->min_p);
    emit_number(out, "repetition_penalty", defaults->repetition_penalty);
    emit_number(out, "presence_penalty", defaults->presence_penalty);
    emit_number(out, "frequency_penalty", defaults->frequency_penalty);
    if (isfinite(defaults->max_new_tokens))
        emit_number(out, "max_tokens", defaults->max_new_tokens);
    emit_object_end(out);
    const struct senses *senses = engine_senses(api->engine);
    emit_int(out, "sample_rate", senses ? senses->hearing.mel.rate : 0);
    emit_object_end(out);
}

static void write_tokens(const struct api *api, struct buffer *out)
{
    const int size = tokenizer_size(api->tokenizer);
    emit_int(out, "base_size", tokenizer_base_size(api->tokenizer));
    emit_array(out, "tokens");
    for (int32_t id = 0; id < size; id++)
        emit_text(out, NULL, tokenizer_spelling(api->tokenizer, id));
    emit_array_end(out);

    emit_array(out, "special_ids");
    for (int32_t id = 0; id < size; id++) {
        if (tokenizer_is_special(api->tokenizer, id))
            emit_int(out, NULL, id);
    }
    emit_array_end(out);

    static const char *const roles[] = {"bos_token", "eos_token", "pad_token", "unk_token"};
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        emit_text(out, roles[i], chat_template_special_token(api->template, roles[i]));
    emit_text(out, "chat_template", chat_template_source(api->template, NULL));
}

void offline_write_vocabulary(const struct api *api, struct buffer *out)
{
    emit_object(out, NULL);
    if (api->tokenizer)
        write_tokens(api, out);
    emit_object_end(out);
}
