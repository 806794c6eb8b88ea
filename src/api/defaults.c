/* Reads the generation settings that vLLM reads, from the same places. */
#include "api/defaults.h"

#include <float.h>
#include <math.h>

#include "base/file.h"
#include "base/log.h"

#define SETTING(member) #member, offsetof(struct defaults, member)

static const struct setting {
    const char *name;
    size_t offset;
    double neutral, min, max;
} settings[] = {
    {SETTING(temperature), 1, 0, FLT_MAX},
    {SETTING(top_p), 1, FLT_MIN, 1},
    {SETTING(top_k), 0, -1, INT32_MAX},
    {SETTING(min_p), 0, 0, 1},
    {SETTING(repetition_penalty), 1, FLT_MIN, FLT_MAX},
    {SETTING(presence_penalty), 0, -2, 2},
    {SETTING(frequency_penalty), 0, -2, 2},
    {SETTING(max_new_tokens), INFINITY, 1, INFINITY},
};

/* transformers would apply these, and vLLM does not. */
static const char *const unsupported_settings[] = {"no_repeat_ngram_size", "suppress_tokens",
                                                   "bad_words_ids", "stop_strings"};

static const char EOS_KEY[] = "eos_token_id";

static double *member(struct defaults *defaults, const struct setting *setting)
{
    return (double *)((char *)defaults + setting->offset);
}

static json_t *find_value(const json_t *config, const char *name)
{
    json_t *value = json_object_get(config, name);
    return json_is_null(value) ? NULL : value;
}

static bool read_sampling(struct defaults *defaults, const json_t *config, struct error *error)
{
    for (const struct setting *setting = settings; setting < settings + COUNT_OF(settings);
         setting++) {
        const json_t *value = find_value(config, setting->name);
        if (!value)
            continue;
        const double number = *member(defaults, setting) = json_number_value(value);
        if (!json_is_number(value) || number < setting->min || number > setting->max)
            return error_fail(error, ERROR_INVALID, "%s must be a number from %g to %g",
                              setting->name, setting->min, setting->max);
    }
    return true;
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
    const json_t *value = find_value(config, EOS_KEY);
    if (!value)
        value = find_value(json_object_get(config, "thinker_config"), EOS_KEY);
    if (!value)
        value = find_value(json_object_get(config, "text_config"), EOS_KEY);
    const size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_number(id))
            return error_fail(error, ERROR_INVALID, "%s must be an id or a list of ids", EOS_KEY);
        add_eos_token(defaults, json_number_value(id), vocab_size);
    }
    return true;
}

static void warn_of_unsupported(const json_t *config, const char *path)
{
    for (size_t i = 0; i < COUNT_OF(unsupported_settings); i++) {
        const json_t *value = json_object_get(config, unsupported_settings[i]);
        if (json_number_value(value) != 0 || json_array_size(value) + json_string_length(value) > 0)
            log_warning("%s sets %s, which is not supported: answers are sampled without it", path,
                        unsupported_settings[i]);
    }
}

enum reading {
    READ_EOS_TOKENS,
    READ_ALL,
};

static bool read_file(struct defaults *defaults, const char *folder, enum reading reading,
                      const struct defaults_source *source, struct error *error)
{
    struct buffer path = {0};
    buffer_format(&path, "%s/generation_config.json", folder);
    const bool falls_back = folder == source->folder && !file_may_exist(path.data);
    if (falls_back) {
        buffer_truncate(&path, 0);
        buffer_format(&path, "%s/config.json", folder);
    }

    json_t *config = file_read_json(path.data, error);
    if (config && falls_back && source->hf_overrides)
        json_object_update(config, source->hf_overrides);
    const bool ok = config && read_eos_tokens(defaults, config, source->vocab_size, error) &&
                    (reading == READ_EOS_TOKENS || read_sampling(defaults, config, error));
    if (config && !ok)
        error_prefix(error, "%s", path.data);
    if (ok && reading == READ_ALL)
        warn_of_unsupported(config, path.data);
    json_decref(config);
    buffer_free(&path);
    return ok;
}

static bool read_overrides(struct defaults *defaults, json_t *overrides, int vocab_size,
                           struct error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach (overrides, name, value) {
        bool known = strcmp(name, EOS_KEY) == 0;
        for (size_t i = 0; i < COUNT_OF(settings); i++)
            known |= strcmp(name, settings[i].name) == 0;
        if (!known)
            log_warning("--override-generation-config sets %s, which has no effect", name);
    }

    defaults->caps_tokens |= find_value(overrides, "max_new_tokens") != NULL;
    if (read_sampling(defaults, overrides, error) &&
        read_eos_tokens(defaults, overrides, vocab_size, error))
        return true;
    error_prefix(error, "--override-generation-config");
    return false;
}

static void log_defaults(struct defaults *defaults)
{
    struct buffer list = {0};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const double number = *member(defaults, &settings[i]);
        if (number != settings[i].neutral)
            buffer_format(&list, "%s%s %.9g", list.size ? ", " : "", settings[i].name, number);
    }
    if (list.size > 0)
        log_info("requests default to %s; see --generation-config", list.data);
    buffer_free(&list);
}

bool defaults_load(struct defaults *defaults, struct defaults_source source, struct error *error)
{
    *defaults = (struct defaults){0};
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        *member(defaults, &settings[i]) = settings[i].neutral;
    if (!source.folder)
        return true;
    add_eos_token(defaults, source.tokenizer_eos, source.vocab_size);

    const char *choice = source.settings->generation_config;
    const bool from_model = strcmp(choice, "auto") == 0;
    if (!read_file(defaults, source.folder, from_model ? READ_ALL : READ_EOS_TOKENS, &source,
                   error))
        return false;

    defaults->caps_tokens = !from_model && strcmp(choice, "vllm") != 0;
    if (defaults->caps_tokens && !read_file(defaults, choice, READ_ALL, &source, error)) {
        error_prefix(error, "--generation-config takes auto, vllm or a folder");
        return false;
    }
    if (!read_overrides(defaults, source.settings->override_generation_config, source.vocab_size,
                        error))
        return false;
    log_defaults(defaults);
    return true;
}

void defaults_free(struct defaults *defaults)
{
    array_free(&defaults->eos_tokens);
}
