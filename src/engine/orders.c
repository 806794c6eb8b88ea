/* An engine's options as JSON, and what follows from them for each rank. */
#include "engine/orders.h"

#include "cluster/launcher.h"
#include "plan/passes.h"

#define OPTION(member)                                                                             \
    {                                                                                              \
#member, offsetof(struct engine_options, member), KIND_OF(member)                          \
    }

/* clang-format off */
#define KIND_OF(member)                                                                            \
    _Generic(((struct engine_options *)0)->member,                                                 \
        bool: OPTION_BOOL, int: OPTION_INT, size_t: OPTION_SIZE, const char *: OPTION_TEXT,        \
        double: OPTION_REAL, json_t *: OPTION_JSON)
/* clang-format on */

/* Those that a rank needs. */
static const struct option {
    const char *name;
    size_t offset;
    enum {
        OPTION_BOOL,
        OPTION_INT,
        OPTION_SIZE,
        OPTION_REAL,
        OPTION_TEXT,
        OPTION_JSON,
    } kind;
} table[] = {
    OPTION(folder),
    OPTION(dtype),
    OPTION(load_format),
    OPTION(hf_overrides),
    OPTION(pooler.runner),
    OPTION(pooler.convert),
    OPTION(pooler.task),
    OPTION(pooler.overrides),
    OPTION(max_model_len),
    OPTION(max_num_seqs),
    OPTION(max_num_batched_tokens),
    OPTION(block_size),
    OPTION(kv_cache_memory_bytes),
    OPTION(lone_sequence_length),
    OPTION(threads),
    OPTION(trace_path),
    OPTION(profile),
    OPTION(disable_fusion),
    OPTION(enable_lora),
    OPTION(max_loras),
    OPTION(max_lora_rank),
    OPTION(lora_dtype),
    OPTION(tensor_parallel_size),
    OPTION(pipeline_parallel_size),
    OPTION(skip_sight),
    OPTION(skip_hearing),
    OPTION(quantization),
    OPTION(unquantized),
    OPTION(kv_cache_dtype),
    OPTION(device),
    OPTION(gpu_memory_utilization),
    OPTION(enforce_eager),
    OPTION(gpu_bytes_taken),
};

/* A path need not be UTF-8, so the texts follow the JSON, which gives their offsets. */
void orders_pack_options(const struct engine_options *options, struct buffer *bytes)
{
    json_t *json = json_object();
    struct buffer texts = {0};
    for (const struct option *option = table; option < table + COUNT_OF(table); option++) {
        const void *field = (const char *)options + option->offset;
        json_t *value = NULL;
        if (option->kind == OPTION_BOOL) {
            value = json_boolean(*(const bool *)field);
        } else if (option->kind == OPTION_INT) {
            value = json_integer(*(const int *)field);
        } else if (option->kind == OPTION_SIZE) {
            value = json_integer((json_int_t) * (const size_t *)field);
        } else if (option->kind == OPTION_REAL) {
            value = json_real(*(const double *)field);
        } else if (option->kind == OPTION_JSON) {
            value = json_incref(*(json_t *const *)field);
        } else if (*(const char *const *)field) {
            value = json_integer((json_int_t)texts.size);
            buffer_append(&texts, str_from(*(const char *const *)field));
            buffer_append_byte(&texts, '\0');
        }
        json_object_set_new(json, option->name, value);
    }

    char *text = json_dumps(json, JSON_COMPACT);
    buffer_append(bytes, (struct str){text, strlen(text) + 1});
    buffer_append(bytes, buffer_str(&texts));
    free(text);
    buffer_free(&texts);
    json_decref(json);
}

json_t *orders_unpack_options(struct str bytes, struct engine_options *options)
{
    json_t *json = json_loads(bytes.data, JSON_ALLOW_NUL, NULL);
    const char *texts = bytes.data + strlen(bytes.data) + 1;
    for (const struct option *option = table; option < table + COUNT_OF(table); option++) {
        void *field = (char *)options + option->offset;
        json_t *value = json_object_get(json, option->name);
        if (option->kind == OPTION_BOOL)
            *(bool *)field = json_is_true(value);
        else if (option->kind == OPTION_INT)
            *(int *)field = (int)json_integer_value(value);
        else if (option->kind == OPTION_SIZE)
            *(size_t *)field = (size_t)json_integer_value(value);
        else if (option->kind == OPTION_REAL)
            *(double *)field = json_real_value(value);
        else if (option->kind == OPTION_JSON)
            *(json_t **)field = value;
        else
            *(const char **)field = value ? texts + json_integer_value(value) : NULL;
    }
    return json;
}

struct share orders_share_of(const struct engine_options *options, int rank)
{
    const int ranks = MAX_OF(options->tensor_parallel_size, 1);
    return (struct share){rank % ranks, ranks, rank / ranks,
                          MAX_OF(options->pipeline_parallel_size, 1)};
}

bool orders_identify(const struct plan *whole, struct share share, struct identity *identity,
                     struct error *error)
{
    const struct columns layers =
        launcher_is_the_users() ? plan_layers_of(whole, share) : (struct columns){0};
    return identity_of(whole, layers, identity, error);
}
