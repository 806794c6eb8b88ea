/* The tables of request fields, and their reader. */
#include "api/request/fields.h"

#include <ctype.h>
#include <math.h>

#include "api/errors.h"

enum {
    CHAT = ENDPOINT_CHAT,
    COMPLETIONS = ENDPOINT_COMPLETIONS,
    TOKENIZE = ENDPOINT_TOKENIZE,
    DETOKENIZE = ENDPOINT_DETOKENIZE,
    OFFLINE = ENDPOINT_OFFLINE,
    GENERATE = ENDPOINTS_OF_TEXT,
    SCORE = ENDPOINT_SCORE,
    RERANK = ENDPOINT_RERANK,
    PAIRS = ENDPOINTS_OF_PAIRS,
    VECTORS = ENDPOINTS_OF_VECTORS,
    EMBED = ENDPOINT_EMBEDDINGS | ENDPOINT_POOLING,
    INPUTS = EMBED | ENDPOINT_CLASSIFY,
    RUN = GENERATE | VECTORS,
    CONVERSE = CHAT | TOKENIZE | OFFLINE,
    RENDER = CONVERSE | INPUTS,
    ALL = RUN | TOKENIZE | DETOKENIZE,
};

enum field_kind {
    FIELD_BOOL,
    FIELD_INTEGER,
    FIELD_REAL,
    FIELD_JSON, /* what it holds is checked by whoever uses it */
};

/* No field is null once it has been found. */
#define ANY_TYPE JSON_NULL

enum {
    MAX_SCALAR_SIZE = 64,
    MAX_LABEL_SIZE =
        1024, /* of a request's id or salt, which each of its chunks or choices takes */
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
    json_type type;  /* of a JSON value; JSON_TRUE lets a number be given as a boolean */
} supported[] = {
    {"model", ALL, INTO(model), .type = JSON_STRING},
    {"request_id", RUN, INTO(request_id), .type = JSON_STRING},
    {"prompt", COMPLETIONS | TOKENIZE | OFFLINE, INTO(prompt), .type = ANY_TYPE},
    {"messages", RENDER, INTO(messages), .type = JSON_ARRAY},
    {"tokens", DETOKENIZE, INTO(tokens), .type = JSON_ARRAY},
    {"add_special_tokens", RUN | TOKENIZE, INTO(add_special_tokens)},
    {"add_generation_prompt", RENDER, INTO(add_generation_prompt)},
    {"continue_final_message", RENDER, INTO(continue_final_message)},
    {"chat_template", RENDER, INTO(chat_template), .type = JSON_STRING},
    {"chat_template_kwargs", RENDER | PAIRS, INTO(chat_template_kwargs), .type = JSON_OBJECT},
    {"documents", RENDER, INTO(documents), .type = JSON_ARRAY},
    {"reasoning_effort", RENDER, INTO(reasoning_effort), .type = JSON_STRING},
    {"tools", CONVERSE, INTO(tools), .type = JSON_ARRAY},
    {"tool_choice", CONVERSE, INTO(tool_choice), .type = ANY_TYPE},
    {"parallel_tool_calls", CHAT, INTO(parallel_tool_calls)},
    {"truncate_prompt_tokens", RUN, INTO(truncate_prompt_tokens), -1, INFINITY},
    {"truncation_side", RUN, INTO(truncation_side), .type = JSON_STRING},
    {"mm_processor_kwargs", CONVERSE, INTO(mm_processor_kwargs), .type = JSON_OBJECT},
    {"media_io_kwargs", CONVERSE, INTO(media_io_kwargs), .type = JSON_OBJECT},
    {"multi_modal_data", OFFLINE, INTO(multi_modal_data), .type = JSON_OBJECT},
    {"chat_template_content_format", OFFLINE, INTO(content_format), .type = JSON_STRING},

    {"n", GENERATE, INTO(n), 1, INT32_MAX},
    {"best_of", GENERATE, INTO(best_of), 1, INT32_MAX},
    {"temperature", GENERATE, INTO(temperature), 0, 2},
    {"top_p", GENERATE, INTO(top_p), 0, 1},
    {"top_k", GENERATE, INTO(top_k), -1, INFINITY},
    {"min_p", GENERATE, INTO(min_p), 0, 1},
    {"seed", GENERATE, INTO(seed), -INFINITY, INFINITY},
    {"repetition_penalty", GENERATE, INTO(repetition_penalty), 0, INFINITY},
    {"presence_penalty", GENERATE, INTO(presence_penalty), -2, 2},
    {"frequency_penalty", GENERATE, INTO(frequency_penalty), -2, 2},
    {"logit_bias", GENERATE, INTO(logit_bias), .type = JSON_OBJECT},
    {"allowed_token_ids", GENERATE, INTO(allowed_token_ids), .type = JSON_ARRAY},
    {"bad_words", GENERATE, INTO(bad_words), .type = JSON_ARRAY},
    {"response_format", GENERATE, INTO(response_format), .type = JSON_OBJECT},
    {"structured_outputs", GENERATE, INTO(structured_outputs), .type = JSON_OBJECT},
    {"structured_outputs.disable_any_whitespace", GENERATE, INTO(disable_any_whitespace)},

    {"max_tokens", GENERATE, INTO(max_tokens), 0, INFINITY},
    {"max_completion_tokens", CHAT, INTO(max_completion_tokens), 0, INFINITY},
    {"min_tokens", GENERATE, INTO(min_tokens), 0, INT32_MAX},
    {"stop", GENERATE, INTO(stop), .type = ANY_TYPE},
    {"stop_token_ids", GENERATE, INTO(stop_token_ids), .type = JSON_ARRAY},
    {"ignore_eos", GENERATE, INTO(ignore_eos)},

    {"priority", RUN, INTO(priority), -INFINITY, INFINITY},
    {"cache_salt", RUN, INTO(cache_salt), .type = JSON_STRING},
    {"kv_transfer_params", GENERATE, INTO(kv_transfer_params), .type = JSON_OBJECT},

    {"stream", GENERATE, INTO(stream)},
    {"stream_options", GENERATE, INTO(stream_options), .type = JSON_OBJECT},
    {"stream_options.include_usage", GENERATE, INTO(include_usage)},
    {"stream_options.continuous_usage_stats", GENERATE, INTO(continuous_usage)},
    {"echo", GENERATE, INTO(echo)},
    {"include_reasoning", CHAT, INTO(include_reasoning)},
    {"skip_special_tokens", GENERATE, INTO(skip_special_tokens)},
    {"include_stop_str_in_output", GENERATE, INTO(include_stop)},
    {"logprobs", CHAT, INTO(chat_logprobs)},
    {"top_logprobs", CHAT, INTO(top_logprobs), -1, INFINITY},
    {"logprobs", COMPLETIONS | OFFLINE, INTO(top_logprobs), -1, INFINITY, JSON_TRUE},
    {"prompt_logprobs", GENERATE, INTO(prompt_logprobs), -1, INFINITY},
    {"return_token_ids", GENERATE, INTO(return_token_ids)},
    {"return_tokens_as_token_ids", GENERATE, INTO(return_tokens_as_token_ids)},
    {"return_token_strs", TOKENIZE, INTO(return_token_strs)},

    {"input", INPUTS, INTO(input), .type = ANY_TYPE},
    {"query", RERANK, INTO(queries), .type = JSON_STRING},
    {"queries", SCORE, INTO(queries), .type = ANY_TYPE},
    {"text_1", SCORE, INTO(queries), .type = ANY_TYPE},
    {"data_1", SCORE, INTO(queries), .type = ANY_TYPE},
    {"documents", PAIRS, INTO(items), .type = ANY_TYPE},
    {"items", SCORE, INTO(items), .type = ANY_TYPE},
    {"text_2", SCORE, INTO(items), .type = ANY_TYPE},
    {"data_2", SCORE, INTO(items), .type = ANY_TYPE},
    {"prompt_name", VECTORS, INTO(prompt_name), .type = JSON_STRING},
    {"task", ENDPOINT_POOLING, INTO(task), .type = JSON_STRING},
    {"max_tokens_per_query", PAIRS, INTO(max_tokens_per_query), 0, INFINITY},
    {"max_tokens_per_doc", PAIRS, INTO(max_tokens_per_doc), 0, INFINITY},
    {"top_n", RERANK, INTO(top_n), 0, INFINITY},
    {"dimensions", VECTORS, INTO(dimensions), 1, INFINITY},
    {"normalize", VECTORS, INTO(use_activation)}, /* these three are its older names */
    {"softmax", VECTORS & ~ENDPOINT_EMBEDDINGS, INTO(use_activation)},
    {"activation", VECTORS, INTO(use_activation)},
    {"use_activation", VECTORS, INTO(use_activation)},
    {"encoding_format", EMBED, INTO(encoding_format), .type = JSON_STRING},
    {"embed_dtype", EMBED, INTO(embed_dtype), .type = JSON_STRING},
    {"endianness", EMBED, INTO(endianness), .type = JSON_STRING},

    {"lora_name", ENDPOINTS_OF_ADAPTERS, INTO(lora_name), .type = JSON_STRING},
    {"lora_path", ENDPOINT_LOAD_ADAPTER, INTO(lora_path), .type = JSON_STRING},
    {"load_inplace", ENDPOINT_LOAD_ADAPTER, INTO(load_inplace)},
};

static const struct unsupported_field {
    const char *name;
    int endpoints;
    const char *neutral; /* the values besides null that change nothing, as a JSON list */
} unsupported[] = {
    {"use_beam_search", GENERATE, "[false]"},
    {"suffix", COMPLETIONS, "[\"\"]"},
    {"repetition_detection", GENERATE, "[]"},
    {"logits_processors", GENERATE, "[[]]"},
    {"vllm_xargs", GENERATE, "[{}]"},
    {"logprob_token_ids", GENERATE, "[[]]"},
    {"return_prompt_text", CHAT, "[false]"},
    {"return_token_offsets", GENERATE, "[false]"},
    {"prompt_embeds", COMPLETIONS, "[]"},
    {"padding", VECTORS, "[\"do_not_pad\"]"},
    {"instruction", VECTORS, "[]"},

    {"structural_tag", GENERATE, "[]"},
    {"structured_outputs.structural_tag", GENERATE, "[]"},
    {"structured_outputs.whitespace_pattern", GENERATE, "[]"},
    {"structured_outputs.disable_additional_properties", GENERATE, "[false]"},
    {"guided_whitespace_pattern", GENERATE, "[]"},

    {"tools", INPUTS, "[[]]"},
    {"functions", CHAT, "[[]]"},
    {"function_call", CHAT, "[\"none\", \"auto\"]"},
    {"thinking_token_budget", CHAT, "[]"},
    {"modalities", CHAT, "[[\"text\"]]"},
    {"audio", CHAT, "[]"},
};

json_t *fields_find(const json_t *body, const char *name)
{
    const char *dot = strchr(name, '.');
    if (dot) {
        char outer[32] = {0};
        memcpy(outer, name, MIN_OF((size_t)(dot - name), sizeof outer - 1));
        return fields_find(json_object_get(body, outer), dot + 1);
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
        return field_fail(error, ERROR_INVALID, field->name, "must be at least %.15g, not %.15g",
                          field->min, number);
    if (number > field->max)
        return field_fail(error, ERROR_INVALID, field->name, "must be at most %.15g, not %.15g",
                          field->max, number);

    if (field->kind == FIELD_REAL)
        *(double *)member = number;
    else
        *(int64_t *)member = json_is_integer(value) ? json_integer_value(value) : (int64_t)number;
    return true;
}

static bool read_bool(const struct field *field, const json_t *value, bool *member,
                      struct error *error)
{
    const double number = json_is_number(value) ? json_number_value(value) : NAN;
    *member = json_is_true(value) || number == 1;
    return *member || json_is_false(value) || number == 0 ||
           field_fail(error, ERROR_MALFORMED, field->name, "must be true or false");
}

/* vLLM takes "0.7" and "True" for what they spell, and clients that read their settings from text
 * have come to rely on that. */
static bool read_scalar(const struct field *field, json_t *given, void *member, struct error *error)
{
    json_t *spelled = NULL;
    char lowered[MAX_SCALAR_SIZE];
    const struct str text = str_from_json(given);
    for (size_t i = 0; i < MIN_OF(text.size, sizeof lowered); i++)
        lowered[i] = (char)tolower((unsigned char)text.data[i]);

    if (text.size > 0 && text.size <= sizeof lowered)
        spelled = json_loadb(lowered, text.size, JSON_DECODE_ANY, NULL);
    else if (json_is_boolean(given) && field->type == JSON_TRUE)
        spelled = json_integer(json_is_true(given));

    const json_t *value = spelled ? spelled : given;
    const bool ok = field->kind == FIELD_BOOL ? read_bool(field, value, member, error)
                                              : read_number(field, value, member, error);
    json_decref(spelled);
    return ok;
}

static bool read_field(const struct field *field, json_t *value, struct fields *fields,
                       struct error *error)
{
    static const char *const type_names[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list", [JSON_STRING] = "a string"};
    void *member = (char *)fields + field->offset;
    if (field->kind != FIELD_JSON)
        return read_scalar(field, value, member, error);

    if (*(json_t **)member)
        return field_fail(error, ERROR_INVALID, field->name, "is given under another name too");
    *(json_t **)member = value;
    return field->type == ANY_TYPE || json_typeof(value) == field->type ||
           field_fail(error, ERROR_MALFORMED, field->name, "must be %s", type_names[field->type]);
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

static bool is_among(const json_t *word, const char *choices)
{
    return str_is_among(str_from_json(word), str_from(choices));
}

static bool is_label(const json_t *label)
{
    return json_string_length(label) > 0 && json_string_length(label) <= MAX_LABEL_SIZE;
}

/* The rules that a row of the table cannot state. */
static bool check_together(const struct fields *f, struct error *error)
{
    const bool is_chat = f->endpoint == ENDPOINT_CHAT;
    const bool wants_top = f->top_logprobs != FIELD_UNSET && f->top_logprobs != 0;
    const bool wants_prompt = f->prompt_logprobs != FIELD_UNSET && f->prompt_logprobs != 0;
    const struct {
        bool broken;
        const char *field, *rule;
    } rules[] = {
        {f->top_p == 0, "top_p", "must be above 0"},
        {f->repetition_penalty == 0, "repetition_penalty", "must be above 0"},
        {f->n > 1 && f->temperature == 0, "n", "must be 1 when `temperature` is 0"},
        {f->best_of > f->n, "best_of", "is not supported, except as the value of `n`"},
        {f->truncate_prompt_tokens == 0, "truncate_prompt_tokens", "must be -1 or at least 1"},
        {f->truncation_side && !is_among(f->truncation_side, "left|right"), "truncation_side",
         "must be left or right"},
        {f->continue_final_message && f->add_generation_prompt, "continue_final_message",
         "needs `add_generation_prompt` to be false"},
        {f->cache_salt && !is_label(f->cache_salt), "cache_salt", "must have 1 to 1024 bytes"},
        {f->request_id && !is_label(f->request_id), "request_id", "must have 1 to 1024 bytes"},
        {json_object_size(f->stream_options) > 0 && !f->stream, "stream_options",
         "needs `stream` to be true"},
        {is_chat && wants_top && !f->chat_logprobs, "top_logprobs", "needs `logprobs` to be true"},
        {wants_prompt && f->stream && f->endpoint != ENDPOINT_OFFLINE, "prompt_logprobs",
         "needs `stream` to be false"},
        {f->content_format && !is_among(f->content_format, "auto|string|openai"),
         "chat_template_content_format", "must be auto, string or openai"},
        {f->multi_modal_data && f->messages, "multi_modal_data", "cannot go with `messages`"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (rules[i].broken)
            return field_fail(error, ERROR_INVALID, rules[i].field, "%s", rules[i].rule);
    }
    return true;
}

static bool has_messages(enum endpoint endpoint, const json_t *body)
{
    const json_t *first = json_array_get(fields_find(body, "input"), 0);
    const bool in_input = json_is_object(first) || json_is_object(json_array_get(first, 0));
    return endpoint == ENDPOINT_CHAT || (endpoint & RENDER && fields_find(body, "messages")) ||
           (endpoint & INPUTS && in_input);
}

static struct fields default_fields(const struct api *api, enum endpoint endpoint,
                                    const json_t *body)
{
    const struct defaults *defaults = &api->defaults;
    return (struct fields){
        .endpoint = endpoint,
        .body = body,
        .add_special_tokens = !has_messages(endpoint, body), /* a template prints its own BOS */
        .truncate_prompt_tokens = FIELD_UNSET,
        .parallel_tool_calls = true,
        .n = 1,
        .temperature = defaults->temperature,
        .top_p = defaults->top_p,
        .top_k = (int64_t)defaults->top_k,
        .min_p = defaults->min_p,
        .seed = RANDOM_SEED,
        .repetition_penalty = defaults->repetition_penalty,
        .presence_penalty = defaults->presence_penalty,
        .frequency_penalty = defaults->frequency_penalty,
        .max_tokens = FIELD_UNSET,
        .max_completion_tokens = FIELD_UNSET,
        .include_reasoning = true,
        .skip_special_tokens = true,
        .top_logprobs = FIELD_UNSET,
        .prompt_logprobs = FIELD_UNSET,
        .return_tokens_as_token_ids = api->settings.tokens_as_token_ids,
        .dimensions = FIELD_UNSET,
        .use_activation = engine_task(api->engine).pooler->use_activation,
    };
}

bool fields_read(struct fields *fields, const struct api *api, enum endpoint endpoint,
                 const json_t *body, struct error *error)
{
    *fields = default_fields(api, endpoint, body);
    for (const struct field *field = supported; field < supported + COUNT_OF(supported); field++) {
        json_t *value = field->endpoints & endpoint ? fields_find(body, field->name) : NULL;
        if (value && !read_field(field, value, fields, error))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const struct unsupported_field *field = &unsupported[i];
        const json_t *value = field->endpoints & endpoint ? fields_find(body, field->name) : NULL;
        if (value && !is_neutral(field, value))
            return refuse(field, error);
    }
    if (!fields_find(body, "add_generation_prompt") && !(endpoint & VECTORS))
        fields->add_generation_prompt = !fields->continue_final_message;
    if (fields->max_completion_tokens != FIELD_UNSET)
        fields->max_tokens = fields->max_completion_tokens;
    return check_together(fields, error);
}
