/* No key can change an answer, so one that we do not know gets only a warning. */
#include "api/speculative_config.h"

#include "base/log.h"

#define FLAG "--speculative-config"

static const char known_keys[] =
    "method|model|revision|quantization|max_model_len|num_speculative_tokens|prompt_lookup_min|"
    "prompt_lookup_max|back_off";

static json_t *find_key(const struct speculative_config *config, const char *key, bool has_flag,
                        struct error *error)
{
    json_t *value = json_object_get(config->keys, key);
    if (value && !json_is_null(value) && has_flag)
        error_set(error, ERROR_INVALID, FLAG ": %s is given by a flag of its own too", key);
    return json_is_null(value) ? NULL : value;
}

static const char *read_text(const struct speculative_config *config, const char *key,
                             const char *of_flag, struct error *error)
{
    const json_t *value = find_key(config, key, of_flag != NULL, error);
    if (value && json_string_length(value) == 0)
        error_set(error, ERROR_MALFORMED, FLAG ": %s must be a string that is not empty", key);
    return value ? json_string_value(value) : of_flag;
}

static int read_count(const struct speculative_config *config, const char *key, int of_flag,
                      struct error *error)
{
    const json_t *value = find_key(config, key, of_flag != 0, error);
    const json_int_t count = json_integer_value(value);
    if (value && (count < 1 || count > INT32_MAX))
        error_set(error, ERROR_MALFORMED, FLAG ": %s must be a whole number, at least 1", key);
    return value ? (int)count : of_flag;
}

static bool settle_method(struct speculation_options *options, const char *method,
                          struct error *error)
{
    const bool names_lookup =
        options->folder && str_is_among(str_from(options->folder), STR("ngram|[ngram]"));
    if (names_lookup)
        options->folder = NULL;
    if (!method)
        method = options->folder ? "draft_model" : names_lookup ? "ngram" : NULL;
    if (!method)
        return error_fail(error, ERROR_INVALID,
                          FLAG " needs \"method\": \"ngram\", or a \"model\"");
    if (!str_is_among(str_from(method), STR("ngram|ngram_gpu|draft_model")))
        return error_fail(
            error, ERROR_UNSUPPORTED,
            FLAG ": the method '%.40s' is not supported; there are ngram and draft_model", method);

    const bool by_model = strcmp(method, "draft_model") == 0;
    options->method = by_model ? DRAFT_BY_MODEL : DRAFT_BY_LOOKUP;
    return by_model == (options->folder != NULL) ||
           error_fail(error, ERROR_INVALID, FLAG ": the method %s %s model", method,
                      by_model ? "needs a" : "takes no");
}

static void warn_of_other_keys(json_t *keys)
{
    const char *key;
    json_t *value;
    json_object_foreach (keys, key, value) {
        if (!json_is_null(value) && !str_is_among(str_from(key), str_from(known_keys)))
            log_warning(FLAG ": %.60s is ignored", key);
    }
}

bool speculative_config_read(const struct speculative_config *config,
                             struct speculation_options *options, const char **revision,
                             struct error *error)
{
    if (json_object_size(config->keys) == 0 && !config->method && !config->model &&
        !config->tokens && !config->lookup_min && !config->lookup_max)
        return true;

    const char *method = read_text(config, "method", config->method, error);
    options->folder = read_text(config, "model", config->model, error);
    *revision = read_text(config, "revision", NULL, error);
    options->quantization = read_text(config, "quantization", NULL, error);
    options->max_model_len = read_count(config, "max_model_len", 0, error);
    options->most_drafts = read_count(config, "num_speculative_tokens", config->tokens, error);
    options->shortest_match = read_count(config, "prompt_lookup_min", config->lookup_min, error);
    options->longest_match = read_count(config, "prompt_lookup_max", config->lookup_max, error);
    const json_t *backs_off = find_key(config, "back_off", false, error);
    options->never_backs_off = json_is_false(backs_off);
    if (error->kind)
        return false;

    if (backs_off && !json_is_boolean(backs_off))
        return error_fail(error, ERROR_MALFORMED, FLAG ": back_off must be true or false");
    if (options->most_drafts > MAX_DRAFTS)
        return error_fail(error, ERROR_INVALID,
                          FLAG ": num_speculative_tokens must be at most %d, not %d", MAX_DRAFTS,
                          options->most_drafts);
    if (options->longest_match && options->shortest_match > options->longest_match)
        return error_fail(error, ERROR_INVALID,
                          FLAG ": prompt_lookup_min must not exceed prompt_lookup_max");
    warn_of_other_keys(config->keys);
    return settle_method(options, method, error);
}
