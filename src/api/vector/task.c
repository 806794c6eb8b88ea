/* Matches endpoints to tasks, and settles the form of the answer. */
#include "api/vector/task.h"

#include "api/errors.h"
#include "base/clock.h"

static const struct {
    int endpoints;
    const char *advice;
} served[MODEL_TASKS] = {
    [TASK_GENERATE] = {ENDPOINTS_OF_TEXT,
                       "/v1/chat/completions and /v1/completions; --runner pooling "
                       "would make it an embedder"},
    [TASK_EMBED] = {ENDPOINT_EMBEDDINGS | ENDPOINT_POOLING | ENDPOINTS_OF_PAIRS,
                    "/v1/embeddings, /pooling, /score and /rerank"},
    [TASK_CLASSIFY] = {ENDPOINT_CLASSIFY | ENDPOINT_POOLING | ENDPOINTS_OF_PAIRS,
                       "/classify, /pooling and, with a single label, /score and /rerank"},
    [TASK_TOKEN_EMBED] = {ENDPOINT_POOLING, "/pooling"},
    [TASK_TOKEN_CLASSIFY] = {ENDPOINT_POOLING, "/pooling"},
};

bool vector_task_check_endpoint(const struct api *api, enum endpoint endpoint, struct error *error)
{
    const struct engine_task model = engine_task(api->engine);
    const enum model_task task = model.pooler->task;
    int refused = (ENDPOINTS_OF_TEXT | ENDPOINTS_OF_VECTORS) & ~served[task].endpoints;
    if (task == TASK_CLASSIFY && model.width != 1)
        refused |= ENDPOINTS_OF_PAIRS;
    return !(endpoint & refused) ||
           error_fail(error, ERROR_UNSUPPORTED,
                      "The model does not support this. Its task is %s, so it serves %s.",
                      pooler_task_name(task), served[task].advice);
}

static bool is(const json_t *value, const char *text)
{
    return str_equal(str_from_json(value), str_from(text));
}

static bool settle_encoding(struct vector_task *task, const struct fields *fields,
                            struct error *error)
{
    static const enum dtype types[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16};
    task->binary = fields->embed_dtype ? DTYPE_OTHER : DTYPE_F32;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (is(fields->embed_dtype, dtype_name(types[i])))
            task->binary = types[i];
    }
    if (task->binary == DTYPE_OTHER)
        return field_fail(error, ERROR_UNSUPPORTED, "embed_dtype",
                          "must be float32, float16 or bfloat16");

    const json_t *order = fields->endianness;
    task->big_endian = is(order, "big");
    if (order && !task->big_endian && !is(order, "little") && !is(order, "native"))
        return field_fail(error, ERROR_INVALID, "endianness", "must be native, little or big");

    const json_t *format = fields->encoding_format;
    if (!format || is(format, "float"))
        task->binary = DTYPE_OTHER;
    return task->binary == DTYPE_OTHER || is(format, "base64") ||
           field_fail(error, ERROR_UNSUPPORTED, "encoding_format", "must be float or base64");
}

static bool settle_dimensions(struct vector_task *task, const struct fields *fields,
                              struct error *error)
{
    const struct pooler *pooler = task->model.pooler;
    const int width = task->model.width;
    task->dimensions = pooler->dimensions ? pooler->dimensions : width;
    if (fields->dimensions == FIELD_UNSET)
        return true;
    if (pooler_classifies(pooler))
        return field_fail(error, ERROR_INVALID, "dimensions", "does not apply to labels");
    if (fields->dimensions > width)
        return field_fail(error, ERROR_INVALID, "dimensions",
                          "must be at most the model's %d, not %lld", width,
                          (long long)fields->dimensions);

    task->dimensions = (int)fields->dimensions;
    bool listed = !pooler->matryoshka || task->dimensions == width;
    for (size_t i = 0; i < json_array_size(pooler->matryoshka); i++)
        listed |= json_number_value(json_array_get(pooler->matryoshka, i)) == task->dimensions;
    return listed ||
           field_fail(error, ERROR_INVALID, "dimensions",
                      "must be one of the model's matryoshka_dimensions, not %d", task->dimensions);
}

static bool check_task(const struct pooler *pooler, const struct fields *fields,
                       struct error *error)
{
    const char *name = pooler_task_name(pooler->task);
    return !fields->task || is(fields->task, name) ||
           field_fail(error, ERROR_UNSUPPORTED, "task",
                      "must be %s; --pooler-config.task loads the model for another", name);
}

static bool count_values(struct vector_task *task, const struct api *api, struct error *error)
{
    for (size_t i = 0; i < task->inputs.items.count; i++)
        task->values += vector_task_rows(task, i) * task->model.width;
    const size_t limit = api->settings.limits.max_vector_values;
    return task->values <= limit ||
           error_fail(error, ERROR_INVALID,
                      "The inputs' vectors would hold %zu numbers, and a request may ask for at "
                      "most %zu (--max-vector-values).",
                      task->values, limit);
}

static void keep_documents(struct vector_task *task, const struct fields *fields)
{
    const size_t count = task->inputs.items.count - task->inputs.queries;
    task->top_n = fields->top_n > 0 ? MIN_OF((size_t)fields->top_n, count) : count;
    for (size_t i = 0; i < count; i++) {
        const struct str text = str_from_json(inputs_text_at(fields->items, i));
        char *copy = memcpy(arena_alloc(&task->inputs.arena, text.size, 1), text.data, text.size);
        array_push(&task->documents, (struct str){copy, text.size});
    }
}

bool vector_task_prepare(struct vector_task *task, const struct api *api,
                         const struct fields *fields, struct error *error)
{
    *task = (struct vector_task){fields->endpoint, engine_task(api->engine),
                                 .priority = fields->priority, .arrived = clock_seconds()};
    const struct pooler *pooler = task->model.pooler;
    task->reports_ids = fields->is_offline;
    task->finishing = fields->use_activation ? pooler->finishing : FINISHING_NONE;
    if (!check_task(pooler, fields, error) || !settle_encoding(task, fields, error) ||
        !settle_dimensions(task, fields, error) ||
        !inputs_read(&task->inputs, api, fields, error) || !count_values(task, api, error))
        return false;

    if (fields->cache_salt)
        buffer_append(&task->cache_salt, str_from_json(fields->cache_salt));
    if (fields->endpoint == ENDPOINT_RERANK)
        keep_documents(task, fields);
    return true;
}

void vector_task_free(struct vector_task *task)
{
    inputs_free(&task->inputs);
    buffer_free(&task->cache_salt);
    array_free(&task->documents);
}
