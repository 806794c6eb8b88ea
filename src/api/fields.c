/* The tables of request fields, and their reader. */
#include "api/fields.h"

#include <math.h>

#include "api/errors.h"

enum {
    CHAT = ENDPOINT_CHAT,
    COMPLETIONS = ENDPOINT_COMPLETIONS,
    TOKENIZE = ENDPOINT_TOKENIZE,
    DETOKENIZE = ENDPOINT_DETOKENIZE,
    GENERATE = CHAT | COMPLETIONS,
    RENDER = CHAT | TOKENIZE,
    ALL = GENERATE | TOKENIZE | DETOKENIZE,
};

enum field_kind {
    FIELD_BOOL,
    FIELD_INTEGER,
    FIELD_REAL,
    FIELD_JSON, /* checked by whoever uses it */
};

/* Binds a field to a member of `struct fields`, whose type decides the field's kind. */
/* clang-format off */
#define INTO(member)                                                                               \
    offsetof(struct fields, member),                                                               \
    _Generic(((struct fields *)0)->member,                                                         \
        bool: FIELD_BOOL, int64_t: FIELD_INTEGER, double: FIELD_REAL, json_t *: FIELD_JSON)
/* clang-format on */

static const struct field {
    const char *name; /* "a.b" is `b` inside the object `a` */
    int endpoints;
    size_t offset;
    enum field_kind kind;
    double min, max; /* of a number, ends included */
} supported[] = {
    {"model", ALL, INTO(model)},
    {"prompt", COMPLETIONS | TOKENIZE, INTO(prompt)},
    {"messages", RENDER, INTO(messages)},
    {"tokens", DETOKENIZE, INTO(tokens)},
    {"add_special_tokens", GENERATE | TOKENIZE, INTO(add_special_tokens)},
    {"add_generation_prompt", RENDER, INTO(add_generation_prompt)},

    {"temperature", GENERATE, INTO(temperature), 0, 2},
    {"top_p", GENERATE, INTO(top_p), 0, 1},
    {"top_k", GENERATE, INTO(top_k), -1, INFINITY},
    {"seed", GENERATE, INTO(seed), -INFINITY, INFINITY},
    {"max_tokens", GENERATE, INTO(max_tokens), 0, INFINITY},
    {"max_completion_tokens", CHAT, INTO(max_completion_tokens), 0, INFINITY},
    {"stop", GENERATE, INTO(stop)},
    {"ignore_eos", GENERATE, INTO(ignore_eos)},

    {"stream", GENERATE, INTO(stream)},
    {"stream_options", GENERATE, INTO(stream_options)},
    {"stream_options.include_usage", GENERATE, INTO(include_usage)},
    {"echo", COMPLETIONS, INTO(echo)},
    {"skip_special_tokens", GENERATE, INTO(skip_special_tokens)},
    {"logprobs", CHAT, INTO(chat_logprobs)},
    {"top_logprobs", CHAT, INTO(top_logprobs), 0, MAX_TOP_LOGPROBS},
    {"logprobs", COMPLETIONS, INTO(top_logprobs), 0, MAX_TOP_LOGPROBS},
    {"return_token_ids", GENERATE, INTO(return_token_ids)},
    {"return_tokens_as_token_ids", GENERATE, INTO(return_tokens_as_token_ids)},
    {"return_token_strs", TOKENIZE, INTO(return_token_strs)},
};

static const struct unsupported_field {
    const char *name;
    int endpoints;
    const char *neutral; /* the values besides null that change nothing, as a JSON list */
} unsupported[] = {
    {"n", GENERATE, "[1]"},
    {"best_of", GENERATE, "[1]"},
    {"use_beam_search", GENERATE, "[false]"},
    {"presence_penalty", GENERATE, "[0]"},
    {"frequency_penalty", GENERATE, "[0]"},
    {"repetition_penalty", GENERATE, "[1]"},
    {"repetition_detection", GENERATE, "[]"},
    {"min_p", GENERATE, "[0]"},
    {"min_tokens", GENERATE, "[0]"},
    {"logit_bias", GENERATE, "[{}]"},
    {"logits_processors", GENERATE, "[[]]"},
    {"allowed_token_ids", GENERATE, "[]"},
    {"bad_words", GENERATE, "[[]]"},
    {"stop_token_ids", GENERATE, "[[]]"},
    {"include_stop_str_in_output", GENERATE, "[false]"},
    {"spaces_between_special_tokens", GENERATE, "[true]"},
    {"prompt_logprobs", GENERATE, "[]"},
    {"truncate_prompt_tokens", GENERATE, "[]"},
    {"stream_options.continuous_usage_stats", GENERATE, "[false]"},
    {"cache_salt", GENERATE, "[]"},
    {"kv_transfer_params", GENERATE, "[{}]"},
    {"suffix", COMPLETIONS, "[\"\"]"},
    {"prompt_embeds", COMPLETIONS, "[]"},

    {"response_format", GENERATE, "[{\"type\": \"text\"}]"},
    {"structured_outputs", GENERATE, "[]"},
    {"guided_json", GENERATE, "[]"},
    {"guided_regex", GENERATE, "[]"},
    {"guided_choice", GENERATE, "[]"},
    {"guided_grammar", GENERATE, "[]"},

    {"echo", CHAT, "[false]"},
    {"tools", RENDER, "[[]]"},
    {"tool_choice", CHAT, "[\"none\", \"auto\"]"},
    {"functions", CHAT, "[[]]"},
    {"function_call", CHAT, "[\"none\", \"auto\"]"},
    {"documents", CHAT, "[[]]"},
    {"chat_template", RENDER, "[]"},
    {"chat_template_kwargs", RENDER, "[{}]"},
    {"continue_final_message", RENDER, "[false]"},
    {"reasoning_effort", CHAT, "[]"},
    {"include_reasoning", CHAT, "[true]"},
    {"thinking_token_budget", CHAT, "[]"},
    {"modalities", CHAT, "[[\"text\"]]"},
    {"audio", CHAT, "[]"},
};

/* NULL for a field that is absent or null. */
static json_t *find_value(const json_t *body, const char *name)
{
    const char *dot = strchr(name, '.');
    if (dot) {
        char outer[32] = {0};
        memcpy(outer, name, MIN_OF((size_t)(dot - name), sizeof outer - 1));
        return find_value(json_object_get(body, outer), dot + 1);
    }
    json_t *value = json_object_get(body, name);
    return json_is_null(value) ? NULL : value;
}

/* Some languages cannot help writing 16 as 16.0. */
static bool is_whole(const json_t *value)
{
    const double real = json_real_value(value);
    return json_is_integer(value) ||
           (json_is_real(value) && real == floor(real) && fabs(real) <= 0x1p53);
}

static bool read_number(const struct field *field, const json_t *value, void *member,
                        struct error *error)
{
    if (field->kind == FIELD_INTEGER && !is_whole(value))
        return field_fail(error, ERROR_MALFORMED, field->name, "must be an integer");
    if (!json_is_number(value))
        return field_fail(error, ERROR_MALFORMED, field->name, "must be a number");

    const double number = json_number_value(value);
    if (number < field->min)
        return field_fail(error, ERROR_INVALID, field->name, "must be at least %g, not %.15g",
                          field->min, number);
    if (number > field->max)
        return field_fail(error, ERROR_INVALID, field->name, "must be at most %g, not %.15g",
                          field->max, number);

    if (field->kind == FIELD_REAL)
        *(double *)member = number;
    else
        *(int64_t *)member = json_is_integer(value) ? json_integer_value(value) : (int64_t)number;
    return true;
}

static bool read_field(const struct field *field, json_t *value, struct fields *fields,
                       struct error *error)
{
    void *member = (char *)fields + field->offset;
    switch (field->kind) {
    case FIELD_BOOL:
        *(bool *)member = json_is_true(value);
        return json_is_boolean(value) ||
               field_fail(error, ERROR_MALFORMED, field->name, "must be true or false");
    case FIELD_JSON:
        *(json_t **)member = value;
        return true;
    default:
        return read_number(field, value, member, error);
    }
}

static bool is_neutral(const struct unsupported_field *field, const json_t *value)
{
    json_t *neutrals = json_loads(field->neutral, 0, NULL);
    bool found = false;
    for (size_t i = 0; i < json_array_size(neutrals) && !found; i++) {
        const json_t *neutral = json_array_get(neutrals, i);
        found = json_is_number(neutral) && json_is_number(value)
                    ? json_number_value(neutral) == json_number_value(value)
                    : json_equal(neutral, value);
    }
    json_decref(neutrals);
    return found;
}

static bool refuse(const struct unsupported_field *field, struct error *error)
{
    const struct str list = str_from(field->neutral);
    const struct str values = str_slice(list, 1, list.size - 1);
    return field_fail(error, ERROR_UNSUPPORTED, field->name, "is not supported%s%.*s",
                      values.size > 0 ? ", except as " : "", STR_ARGS(values));
}

static bool check_model(const struct api *api, const json_t *model, struct error *error)
{
    if (model && !json_is_string(model))
        return field_fail(error, ERROR_MALFORMED, "model", "must be a string");
    if (json_string_length(model) == 0)
        return true;
    for (int i = 0; i < api->name_count; i++) {
        if (str_equal(fields_text(model), str_from(api->names[i])))
            return true;
    }

    error_name_field(error, "model");
    return error_fail(error, ERROR_NOT_FOUND, "The model `%.200s` does not exist. Try `%s`.",
                      json_string_value(model), api->names[0]);
}

/* The rules that a row of the table cannot state. */
static bool check_together(const struct fields *fields, struct error *error)
{
    if (fields->top_p == 0)
        return field_fail(error, ERROR_INVALID, "top_p", "must be above 0");
    if (fields->stream_options && !json_is_object(fields->stream_options))
        return field_fail(error, ERROR_MALFORMED, "stream_options", "must be an object");
    if (json_object_size(fields->stream_options) > 0 && !fields->stream)
        return field_fail(error, ERROR_INVALID, "stream_options", "needs `stream` to be true");
    if (fields->endpoint == ENDPOINT_CHAT && fields->top_logprobs > 0 && !fields->chat_logprobs)
        return field_fail(error, ERROR_INVALID, "top_logprobs", "needs `logprobs` to be true");
    return true;
}

bool fields_read(struct fields *fields, const struct api *api, enum endpoint endpoint,
                 const json_t *body, struct error *error)
{
    const bool is_chat = endpoint == ENDPOINT_CHAT ||
                         (endpoint == ENDPOINT_TOKENIZE && find_value(body, "messages"));
    *fields = (struct fields){
        .endpoint = endpoint,
        .add_special_tokens = !is_chat, /* a template prints its own BOS */
        .add_generation_prompt = true,
        .temperature = api->defaults.temperature,
        .top_p = api->defaults.top_p,
        .top_k = (int64_t)api->defaults.top_k,
        .seed = FIELD_UNSET,
        .max_tokens = FIELD_UNSET,
        .max_completion_tokens = FIELD_UNSET,
        .skip_special_tokens = true,
        .top_logprobs = FIELD_UNSET,
    };

    for (const struct field *field = supported; field < supported + COUNT_OF(supported); field++) {
        json_t *value = field->endpoints & endpoint ? find_value(body, field->name) : NULL;
        if (value && !read_field(field, value, fields, error))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const struct unsupported_field *field = &unsupported[i];
        const json_t *value = field->endpoints & endpoint ? find_value(body, field->name) : NULL;
        if (value && !is_neutral(field, value))
            return refuse(field, error);
    }
    return check_model(api, fields->model, error) && check_together(fields, error);
}
