/* Encodes texts, pairs and conversations as sentence-transformers and vLLM do. */
#include "api/vector/inputs.h"

#include "api/errors.h"
#include "api/request/messages.h"
#include "api/request/prompt.h"

struct reader {
    struct inputs *inputs;
    const struct api *api;
    const struct fields *fields;
    struct error *error;

    struct tokenizer_input settings; /* all but the texts */
    struct str prefix;               /* the checkpoint's prompt for this request */
    int unpooled;
    bool reads_pairs;
    const char *field; /* that is being read */
    size_t conversations, shared_size;
};

static int32_t *keep_ids(struct reader *reader, const int_array *ids)
{
    int32_t *copy = arena_alloc(&reader->inputs->arena, ids->count, sizeof *copy);
    return memcpy(copy, ids->items, ids->count * sizeof *copy);
}

/* Clients look for "maximum context length is N tokens" in the message. */
static bool add_encoding(struct reader *reader, const struct encoding *encoding, int unpooled)
{
    const struct api *api = reader->api;
    const int context = engine_max_model_len(api->engine);
    if (encoding->uncut > (size_t)context && reader->fields->truncate_prompt_tokens == FIELD_UNSET)
        return field_fail(
            reader->error, ERROR_INVALID, reader->field,
            "is too long%s. This model's maximum context length is %d tokens, and the "
            "input has %zu tokens. `truncate_prompt_tokens`: -1 would cut it to fit.",
            reader->reads_pairs ? " together with the query" : "", context, encoding->uncut);
    if (encoding->ids.count <= (size_t)unpooled)
        return field_fail(reader->error, ERROR_INVALID, reader->field,
                          "is empty: it has no tokens%s",
                          unpooled ? " that are kept after the prompt" : "");

    const bool has_types = encoding->types.count > 0 && tokenizer_gives_types(api->tokenizer) &&
                           engine_task(api->engine).token_types > 0;
    const struct engine_input input = {keep_ids(reader, &encoding->ids),
                                       has_types ? keep_ids(reader, &encoding->types) : NULL,
                                       (int)encoding->ids.count, unpooled};
    array_push(&reader->inputs->items, input);
    return true;
}

static bool encode(struct reader *reader, const struct tokenizer_input *input,
                   struct encoding *encoding)
{
    if (!api_need_tokenizer(reader->api, reader->field, reader->error))
        return false;
    if (tokenizer_encode_input(reader->api->tokenizer, input, encoding, reader->error))
        return true;
    if (!error_is_passing(reader->error))
        reader->error->kind = ERROR_INVALID;
    error_prefix(reader->error, "cannot be tokenized%s",
                 reader->fields->truncate_prompt_tokens > 0 ? " within `truncate_prompt_tokens`"
                                                            : "");
    errors_blame(reader->error, reader->field);
    return false;
}

static bool add_texts(struct reader *reader, struct tokenizer_input input)
{
    struct buffer joined = {0};
    if (reader->prefix.size > 0) {
        buffer_append(&joined, reader->prefix);
        buffer_append(&joined, input.first);
        input.first = buffer_str(&joined);
    }
    struct encoding encoding = {0};
    const bool ok =
        encode(reader, &input, &encoding) && add_encoding(reader, &encoding, reader->unpooled);
    encoding_free(&encoding);
    buffer_free(&joined);
    return ok;
}

static bool check_text(struct reader *reader, const json_t *text)
{
    if (!text)
        return field_fail(reader->error, ERROR_MALFORMED, reader->field,
                          "must be a string or a list of strings; an object may have only `text`");
    return json_string_length(text) > 0 ||
           field_fail(reader->error, ERROR_INVALID, reader->field, "must not be empty");
}

static bool add_text(struct reader *reader, const json_t *text, int64_t own_limit)
{
    struct tokenizer_input input = reader->settings;
    input.first = str_from_json(text);
    input.first_limit = (size_t)own_limit;
    return check_text(reader, text) && add_texts(reader, input);
}

static bool check_no_prompt(struct reader *reader)
{
    return json_string_length(reader->fields->prompt_name) == 0 ||
           field_fail(reader->error, ERROR_INVALID, "prompt_name", "applies only to plain texts");
}

static bool add_ids(struct reader *reader, const json_t *list)
{
    struct encoding encoding = {0};
    int_array *ids = &encoding.ids;
    bool ok = check_no_prompt(reader) &&
              prompt_read_ids(list, reader->field, reader->api->vocab_size, ids, reader->error);
    encoding.uncut = ids->count;
    ids->count = MIN_OF(ids->count, reader->settings.limit);
    if (ids->count < encoding.uncut && reader->settings.cut_left)
        memmove(ids->items, ids->items + encoding.uncut - ids->count, ids->count * sizeof(int32_t));
    ok = ok && add_encoding(reader, &encoding, 0);
    encoding_free(&encoding);
    return ok;
}

static size_t size_as_text(const json_t *value)
{
    return value ? json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY) : 0;
}

/* Each conversation reads anew what the request gives its template. */
static bool count_conversation(struct reader *reader)
{
    const struct fields *fields = reader->fields;
    const size_t limit = reader->api->settings.limits.max_repeated_size;
    if (reader->conversations == 0)
        reader->shared_size = size_as_text(fields->chat_template_kwargs) +
                              size_as_text(fields->documents) + size_as_text(fields->chat_template);
    return reader->shared_size * reader->conversations++ <= limit ||
           field_fail(reader->error, ERROR_INVALID, reader->field,
                      "would repeat the template and its variables in over %zu bytes "
                      "(--max-repeated-size)",
                      limit);
}

static bool add_conversation(struct reader *reader, json_t *messages)
{
    struct fields fields = *reader->fields;
    fields.messages = messages;
    struct buffer text = {0};
    struct encoding encoding = {0};
    struct reply_style unused = {0}; /* there are no tools */
    bool ok = check_no_prompt(reader) && count_conversation(reader) &&
              api_need_tokenizer(reader->api, reader->field, reader->error) &&
              messages_render(reader->api, &fields, &text, &unused, reader->error);

    struct tokenizer_input input = reader->settings;
    input.first = buffer_str(&text);
    ok = ok && encode(reader, &input, &encoding) && add_encoding(reader, &encoding, 0);
    encoding_free(&encoding);
    buffer_free(&text);
    return ok;
}

static size_t count_of(const json_t *field)
{
    return json_is_array(field) ? json_array_size(field) : 1;
}

const json_t *inputs_text_at(const json_t *field, size_t index)
{
    const json_t *item = json_is_array(field) ? json_array_get(field, index) : field;

    /* Cohere's and Jina's clients may wrap a document so. */
    if (json_object_size(item) == 1)
        item = json_object_get(item, "text");
    return json_is_string(item) ? item : NULL;
}

static bool check_count(struct reader *reader, const json_t *field, size_t count)
{
    const int limit = reader->api->settings.limits.max_inputs;
    if (!field || count == 0)
        return field_fail(reader->error, field ? ERROR_INVALID : ERROR_MALFORMED, reader->field,
                          "%s", field ? "must not be empty" : "is missing");
    return count <= (size_t)limit ||
           field_fail(reader->error, ERROR_INVALID, reader->field,
                      "has %zu items, and may have at most %d (--max-inputs)", count, limit);
}

static bool fail_at(struct reader *reader, size_t index, size_t count)
{
    if (count > 1)
        error_prefix(reader->error, "At index %zu", index);
    return false;
}

static bool add_item(struct reader *reader, json_t *item)
{
    if (json_is_string(item))
        return add_text(reader, item, 0);
    if (!json_is_array(item))
        return field_fail(
            reader->error, ERROR_MALFORMED, reader->field,
            "must be a string, a list of token ids or of messages, or a list of those");
    return json_is_object(json_array_get(item, 0)) ? add_conversation(reader, item)
                                                   : add_ids(reader, item);
}

static bool add_items(struct reader *reader)
{
    const struct fields *fields = reader->fields;
    if (fields->input && fields->messages)
        return field_fail(reader->error, ERROR_INVALID, "input", "cannot be given with `messages`");
    reader->field = fields->messages ? "messages" : "input";
    json_t *given = fields->messages ? fields->messages : fields->input;

    const json_t *first = json_array_get(given, 0);
    if (fields->messages && first && !json_is_object(first) &&
        !json_is_object(json_array_get(first, 0)))
        return field_fail(reader->error, ERROR_MALFORMED, "messages", "must hold objects");
    const bool is_list = json_is_string(first) || json_is_array(first);
    const size_t count = is_list || !first ? count_of(given) : 1;
    if (!check_count(reader, given, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!add_item(reader, is_list ? json_array_get(given, i) : given))
            return fail_at(reader, i, count);
    }
    return true;
}

static bool add_each(struct reader *reader, const char *name, const json_t *field, int64_t limit)
{
    reader->field = name;
    for (size_t i = 0; i < count_of(field); i++) {
        if (!add_text(reader, inputs_text_at(field, i), limit))
            return fail_at(reader, i, count_of(field));
    }
    return true;
}

/* As in vLLM, a template is used only if the operator gave one: many rerankers inherit one that
 * they were not trained with. */
static bool add_pair(struct reader *reader, const json_t *query, const json_t *document)
{
    const struct fields *fields = reader->fields;
    struct tokenizer_input input = reader->settings;
    input.is_pair = true;
    input.first = str_from_json(query);
    input.second = str_from_json(document);
    input.first_limit = (size_t)fields->max_tokens_per_query;
    input.second_limit = (size_t)fields->max_tokens_per_doc;
    if (!reader->api->settings.chat_template)
        return add_texts(reader, input);
    if (input.first_limit > 0 || input.second_limit > 0)
        return field_fail(reader->error, ERROR_UNSUPPORTED,
                          input.first_limit ? "max_tokens_per_query" : "max_tokens_per_doc",
                          "is not supported with --chat-template");

    json_t *messages = json_pack("[{ss sO} {ss sO}]", "role", "query", "content", query, "role",
                                 "document", "content", document);
    const bool ok = add_conversation(reader, messages);
    json_decref(messages);
    return ok;
}

/* Each pair tokenizes its query anew, so a long query must not meet many documents. */
static bool check_repeats(struct reader *reader, size_t queries, size_t documents)
{
    const size_t limit = reader->api->settings.limits.max_repeated_size;
    const size_t size = json_string_length(inputs_text_at(reader->fields->queries, 0));
    return size * (documents - queries) <= limit ||
           field_fail(reader->error, ERROR_INVALID, reader->field,
                      "would repeat the query in over %zu bytes (--max-repeated-size)", limit);
}

static bool add_pairs(struct reader *reader)
{
    const struct fields *fields = reader->fields;
    const char *query_field = fields->endpoint == ENDPOINT_RERANK ? "query" : "queries";
    const size_t queries = count_of(fields->queries), documents = count_of(fields->items);
    reader->field = query_field;
    if (!check_count(reader, fields->queries, queries))
        return false;
    for (size_t i = 0; i < queries; i++) {
        if (!check_text(reader, inputs_text_at(fields->queries, i)))
            return fail_at(reader, i, queries);
    }
    reader->field = "documents";
    if (!check_count(reader, fields->items, documents))
        return false;
    if (queries != 1 && queries != documents)
        return field_fail(reader->error, ERROR_INVALID, query_field,
                          "must have 1 item or as many as `documents`, %zu, not %zu", documents,
                          queries);

    if (engine_task(reader->api->engine).pooler->task == TASK_EMBED) {
        reader->inputs->queries = queries;
        return add_each(reader, query_field, fields->queries, fields->max_tokens_per_query) &&
               add_each(reader, "documents", fields->items, fields->max_tokens_per_doc);
    }
    if (!check_repeats(reader, queries, documents))
        return false;
    reader->reads_pairs = true;
    for (size_t i = 0; i < documents; i++) {
        const json_t *document = inputs_text_at(fields->items, i);
        if (!check_text(reader, document) ||
            !add_pair(reader, inputs_text_at(fields->queries, queries == 1 ? 0 : i), document))
            return fail_at(reader, i, documents);
    }
    return true;
}

static bool refuse_prompt_name(const struct reader *reader, json_t *prompts)
{
    struct buffer names = {0};
    const char *name;
    json_t *unused;
    json_object_foreach (prompts, name, unused)
        buffer_format(&names, "%s%s", names.size ? ", " : "", name);
    error_set(reader->error, ERROR_INVALID, "must be one of the model's prompts, which are: %s",
              names.size ? names.data : "none");
    errors_blame(reader->error, "prompt_name");
    buffer_free(&names);
    return false;
}

/* A prompt's tokens are those before the special ones that end a text. */
static bool choose_prompt(struct reader *reader, const struct pooler *pooler)
{
    const json_t *named = reader->fields->prompt_name;
    const char *name = named ? json_string_value(named) : pooler->default_prompt;
    if (!name || (named && json_string_length(named) == 0))
        return true;
    const json_t *prompt = json_object_get(pooler->prompts, name);
    if (!prompt)
        return refuse_prompt_name(reader, (json_t *)pooler->prompts);
    reader->prefix = str_from_json(prompt);
    if (!pooler->skips_prompt || reader->prefix.size == 0 || !reader->api->tokenizer)
        return true;

    const struct tokenizer_input input = {reader->prefix, .lower_case = pooler->lower_case};
    struct encoding encoding = {0};
    const bool ok = encode(reader, &input, &encoding);
    reader->unpooled = (int)encoding.ids.count;
    if (reader->settings.add_special_tokens)
        reader->unpooled += (int)tokenizer_leading_tokens(reader->api->tokenizer);
    encoding_free(&encoding);
    return ok;
}

bool inputs_read(struct inputs *inputs, const struct api *api, const struct fields *fields,
                 struct error *error)
{
    const struct pooler *pooler = engine_task(api->engine).pooler;
    const int64_t context = engine_max_model_len(api->engine);
    const int64_t keep = fields->truncate_prompt_tokens;
    const struct tokenizer_input settings = {
        .add_special_tokens = fields->add_special_tokens,
        .lower_case = pooler->lower_case,
        .limit = (size_t)(keep > 0 ? MIN_OF(keep, context) : context),
        .cut_left = fields->truncation_side
                        ? str_equal(str_from_json(fields->truncation_side), STR("left"))
                        : api->tokenizer && tokenizer_cuts_left(api->tokenizer),
    };
    struct reader reader = {inputs, api, fields, error, settings, .field = "prompt_name"};
    return choose_prompt(&reader, pooler) &&
           (fields->endpoint & ENDPOINTS_OF_PAIRS ? add_pairs(&reader) : add_items(&reader));
}

void inputs_free(struct inputs *inputs)
{
    array_free(&inputs->items);
    arena_free(&inputs->arena);
}
