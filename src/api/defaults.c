/* Reads a checkpoint's generation settings: the same ones as vLLM does. */
#include "api/defaults.h"

#include <float.h>
#include <math.h>

#include "base/file.h"
#include "base/log.h"

static const struct setting {
    const char *name;
    size_t offset;
    double neutral, min, max;
} settings[] = {
    {"temperature", offsetof(struct defaults, temperature), 1, 0, FLT_MAX},
    {"top_p", offsetof(struct defaults, top_p), 1, FLT_MIN, 1},
    {"top_k", offsetof(struct defaults, top_k), 0, -1, INT32_MAX},
    {"max_new_tokens", offsetof(struct defaults, max_new_tokens), INFINITY, 1, INFINITY},
};

static const struct setting unsupported_settings[] = {
    {"repetition_penalty", .neutral = 1},
    {"presence_penalty"},
    {"frequency_penalty"},
    {"min_p"},
    {"no_repeat_ngram_size"},
    {"suppress_tokens"},
    {"bad_words_ids"},
    {"stop_strings"},
};

static bool read_setting(const json_t *config, const struct setting *setting, double *number,
                         struct error *error)
{
    const json_t *value = json_object_get(config, setting->name);
    *number = setting->neutral;
    if (!value || json_is_null(value))
        return true;

    *number = json_number_value(value);
    if (!json_is_number(value) || *number < setting->min || *number > setting->max)
        return error_fail(error, ERROR_INVALID, "%s must be a number from %g to %g", setting->name,
                          setting->min, setting->max);
    return true;
}

static void warn_of_unsupported(const json_t *config, const char *path)
{
    for (size_t i = 0; i < COUNT_OF(unsupported_settings); i++) {
        const struct setting *setting = &unsupported_settings[i];
        const json_t *value = json_object_get(config, setting->name);
        if (json_is_number(value) ? json_number_value(value) != setting->neutral
                                  : json_array_size(value) + json_string_length(value) > 0)
            log_warning("%s sets %s, which is not supported: answers are sampled without it", path,
                        setting->name);
    }
}

/* An id outside the vocabulary can never be drawn, so leaving it out changes nothing. */
static void add_eos_token(struct defaults *defaults, double id, int vocab_size)
{
    if (id >= 0 && id < vocab_size)
        array_push(&defaults->eos_tokens, (int32_t)id);
}

static bool read_eos_tokens(struct defaults *defaults, const json_t *config, int vocab_size,
                            struct error *error)
{
    const json_t *value = json_object_get(config, "eos_token_id");
    if (!value || json_is_null(value))
        return true;

    const size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_number(id))
            return error_fail(error, ERROR_INVALID, "eos_token_id must be an id or a list of ids");
        add_eos_token(defaults, json_number_value(id), vocab_size);
    }
    return true;
}

static bool read_file(struct defaults *defaults, const char *path, int vocab_size,
                      struct error *error)
{
    json_t *config = file_read_json(path, error);
    if (!config)
        return false;

    bool ok = read_eos_tokens(defaults, config, vocab_size, error);
    for (size_t i = 0; ok && i < COUNT_OF(settings); i++) {
        double *number = (double *)((char *)defaults + settings[i].offset);
        ok = read_setting(config, &settings[i], number, error);
    }

    if (ok)
        warn_of_unsupported(config, path);
    else
        error_prefix(error, "%s", path);
    json_decref(config);
    return ok;
}

bool defaults_load(struct defaults *defaults, struct defaults_source source, struct error *error)
{
    *defaults = (struct defaults){0};
    add_eos_token(defaults, source.tokenizer_eos, source.vocab_size);

    struct buffer path = {0};
    buffer_format(&path, "%s/generation_config.json", source.folder);
    if (!file_exists(path.data)) {
        buffer_truncate(&path, 0);
        buffer_format(&path, "%s/config.json", source.folder);
    }
    const bool ok = read_file(defaults, path.data, source.vocab_size, error);
    buffer_free(&path);
    return ok;
}

void defaults_free(struct defaults *defaults)
{
    array_free(&defaults->eos_tokens);
}
