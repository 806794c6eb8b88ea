/* Reads a request's lists of tokens, biases, bad words and stop strings. */
#include "api/request/rules.h"

#include <math.h>

#include "api/errors.h"
#include "api/request/prompt.h"
#include "text/grammar/grammar.h"

static const double LARGEST_BIAS = 100;

static int compare_ids(const void *a, const void *b)
{
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Without repeats, no list costs a step more than a row of logits does. */
static bool read_id_set(const struct api *api, const json_t *list, const char *field,
                        int_array *ids, struct error *error)
{
    if (!prompt_read_ids(list, field, api->vocab_size, ids, error))
        return false;
    if (ids->count == 0)
        return true;

    qsort(ids->items, ids->count, sizeof *ids->items, compare_ids);
    size_t kept = 1;
    for (size_t i = 1; i < ids->count; i++) {
        if (ids->items[i] != ids->items[kept - 1])
            ids->items[kept++] = ids->items[i];
    }
    ids->count = kept;
    return true;
}

static bool read_allowed(struct token_rules *rules, const struct api *api, const json_t *list,
                         struct error *error)
{
    if (list && json_array_size(list) == 0)
        return field_fail(error, ERROR_INVALID, "allowed_token_ids", "must not be empty");
    return read_id_set(api, list, "allowed_token_ids", &rules->allowed, error);
}

/* Each id has one spelling, so no token gets two biases. */
static bool is_decimal(const char *text)
{
    const size_t digits = strspn(text, "0123456789");
    return digits > 0 && text[digits] == '\0' && (text[0] != '0' || digits == 1);
}

static bool read_biases(struct token_rules *rules, const struct api *api, json_t *biases,
                        struct error *error)
{
    const int vocab_size = api->vocab_size;
    const char *key;
    json_t *bias;
    json_object_foreach (biases, key, bias) {
        const long long id = strtoll(key, NULL, 10);
        if (!is_decimal(key) || id >= vocab_size)
            return field_fail(error, ERROR_INVALID, "logit_bias",
                              "has the key '%.40s', which is not a token id from 0 to %d", key,
                              vocab_size - 1);
        if (!json_is_number(bias))
            return field_fail(error, ERROR_MALFORMED, "logit_bias", "has no number for token %lld",
                              id);
        const double value = fmin(fmax(json_number_value(bias), -LARGEST_BIAS), LARGEST_BIAS);
        array_push(&rules->biases, (struct token_value){(int32_t)id, (float)value});
    }
    return true;
}

static bool ban_text(struct token_rules *rules, const struct tokenizer *tokenizer, struct str text,
                     struct error *error)
{
    int_array ids = {0};
    if (tokenizer_encode(tokenizer, text, (struct encode_options){0}, &ids, error) &&
        ids.count > 0) {
        array_push(&rules->bad_words, ids);
        return true;
    }
    array_free(&ids);
    return false;
}

/* A word has other tokens after a space than at the start of a text. */
static bool ban_word(struct token_rules *rules, const struct tokenizer *tokenizer, struct str word,
                     struct error *error)
{
    const size_t spaces = strspn(word.data, " ");
    if (spaces < word.size)
        word = str_slice(word, spaces, word.size);

    struct buffer spaced = {0};
    buffer_append_byte(&spaced, ' ');
    buffer_append(&spaced, word);
    const bool ok = ban_text(rules, tokenizer, word, error) &&
                    ban_text(rules, tokenizer, buffer_str(&spaced), error);
    buffer_free(&spaced);
    return ok;
}

static bool read_bad_words(struct token_rules *rules, const struct api *api, const json_t *words,
                           struct error *error)
{
    const size_t count = json_array_size(words);
    if (count > (size_t)api->settings.limits.max_bad_words)
        return field_fail(error, ERROR_INVALID, "bad_words",
                          "may hold at most %d words (--max-bad-words), not %zu",
                          api->settings.limits.max_bad_words, count);
    if (count > 0 && !api_need_tokenizer(api, "bad_words", error))
        return false;

    for (size_t i = 0; i < count; i++) {
        const json_t *word = json_array_get(words, i);
        if (!json_is_string(word))
            return field_fail(error, ERROR_MALFORMED, "bad_words", "has no string at index %zu", i);
        if (!ban_word(rules, api->tokenizer, str_from_json(word), &(struct error){0}))
            return field_fail(error, ERROR_INVALID, "bad_words",
                              "has a word at index %zu that gives no tokens", i);
    }
    return true;
}

static bool read_stop_strings(struct stop_set *set, const struct api *api, const json_t *stop,
                              struct error *error)
{
    const struct api_limits *limits = &api->settings.limits;
    const size_t count = json_is_array(stop) ? json_array_size(stop) : stop != NULL;
    if (count > (size_t)limits->max_stop_strings)
        return field_fail(error, ERROR_INVALID, "stop",
                          "may hold at most %d strings (--max-stop-strings), not %zu",
                          limits->max_stop_strings, count);

    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_is_array(stop) ? json_array_get(stop, i) : stop;
        if (!json_is_string(item))
            return field_fail(error, ERROR_MALFORMED, "stop",
                              "must be a string or a list of strings");
        const struct str text = str_from_json(item);
        if (text.size == 0)
            return field_fail(error, ERROR_INVALID, "stop", "must not hold an empty string");
        if (text.size > (size_t)limits->max_stop_length)
            return field_fail(error, ERROR_INVALID, "stop",
                              "strings may have at most %d bytes (--max-stop-length), not %zu",
                              limits->max_stop_length, text.size);
        stop_set_add(set, text);
    }
    return count == 0 || api_need_tokenizer(api, "stop", error);
}

/* As in vLLM, min_tokens holds back the model's own ends even where they are ignored. */
static bool read_stop_tokens(struct rules *rules, const struct api *api,
                             const struct fields *fields, struct error *error)
{
    if (!read_id_set(api, fields->stop_token_ids, "stop_token_ids", &rules->stop_tokens, error))
        return false;
    for (size_t i = 0; i < rules->stop_tokens.count; i++)
        array_push(&rules->tokens.too_early, rules->stop_tokens.items[i]);

    const int_array *eos_tokens = &api->defaults.eos_tokens;
    for (size_t i = 0; i < eos_tokens->count; i++) {
        array_push(&rules->tokens.too_early, eos_tokens->items[i]);
        if (!fields->ignore_eos)
            array_push(&rules->stop_tokens, eos_tokens->items[i]);
    }
    rules->plain_eos = eos_tokens->count > 0 && !fields->ignore_eos ? eos_tokens->items[0] : -1;
    rules->tokens.min_tokens = (int)fields->min_tokens;
    return true;
}

bool rules_read(struct rules *rules, const struct api *api, const struct fields *fields,
                struct error *error)
{
    return read_allowed(&rules->tokens, api, fields->allowed_token_ids, error) &&
           read_biases(&rules->tokens, api, fields->logit_bias, error) &&
           read_bad_words(&rules->tokens, api, fields->bad_words, error) &&
           read_stop_tokens(rules, api, fields, error) &&
           read_stop_strings(&rules->stop_strings, api, fields->stop, error);
}

void rules_free(struct rules *rules)
{
    for (size_t i = 0; i < rules->tokens.bad_words.count; i++)
        array_free(&rules->tokens.bad_words.items[i]);
    array_free(&rules->tokens.bad_words);
    array_free(&rules->tokens.allowed);
    array_free(&rules->tokens.biases);
    array_free(&rules->tokens.too_early);
    if (rules->tokens.grammar)
        grammar_release(rules->tokens.grammar);
    array_free(&rules->stop_tokens);
    stop_set_free(&rules->stop_strings);
}
