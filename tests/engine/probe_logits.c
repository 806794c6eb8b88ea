/* probe_logits FOLDER OPTIONS TOKEN... writes every position's logits as float32. The server shows
 * only the top twenty, which are too few for a KL divergence. OPTIONS is a JSON object that may
 * have those of the engine's options that `main` reads, and the folder of an adapter. If
 * it has "to_be_cached", that file gets each token's layer, keys and values, as float32. */
#include "backend/cpu/state.h"
#include "engine/rationing.h"
#include "engine/runner.h"
#include "engine/scheduler.h"

static bool ignore(void *context, const struct engine_event *event)
{
    return true;
}

static FILE *to_be_cached;

static void attend_and_tell(struct backend *backend, const struct op *op)
{
    const struct rows keys = cpu_rows(cpu_of(backend), op->inputs[1]);
    const struct rows values = cpu_rows(cpu_of(backend), op->inputs[2]);
    for (int row = 0; row < keys.count; row++) {
        fwrite(&(float){(float)op->layer}, sizeof(float), 1, to_be_cached);
        fwrite(row_at(keys, row), sizeof(float), keys.width, to_be_cached);
        if (!op->attention.latent)
            fwrite(row_at(values, row), sizeof(float), values.width, to_be_cached);
    }
    attention_op(backend, op);
}

static void watch_attention(struct backend *backend, const char *path)
{
    static struct backend_table table;
    table = *backend->table;
    table.ops[OP_ATTENTION] = attend_and_tell;
    backend->table = &table;
    to_be_cached = fopen(path, "we");
}

static void write_logits(const struct runner *runner, struct adapter *adapter,
                         const int_array *tokens)
{
    struct paging paging = {runner->limits};
    for (int group = 0; group < paging.limits.cache_groups; group++)
        paging.windows[group] = runner->plan.cache_groups[group].window;
    struct scheduler *scheduler = scheduler_create(paging);
    struct engine_request request = {tokens->items, (int)tokens->count, .max_tokens = 1,
                                     .adapter = adapter, .listener = ignore};
    scheduler_add(scheduler, sequence_create(&request, 1, 0));

    const struct cpu *cpu = cpu_of(runner->backend);
    struct batch batch = batch_create(&runner->limits);
    while (scheduler_schedule(scheduler, &batch, 0)) {
        rationing_steer(&(struct rationing){0}, &batch);
        runner_run(runner, &batch);
        for (size_t row = 0; row < (size_t)batch.step->output_count; row++)
            fwrite(cpu->logits + row * cpu->logits_stride, sizeof(float),
                   adapter ? adapter->vocab_size : runner->plan.head.columns, stdout);
        scheduler_complete(scheduler, &batch);
    }
    batch_free(&batch);
    scheduler_free(scheduler);
}

int main(int argc, char **argv)
{
    int_array tokens = {0};
    for (int i = 3; i < argc; i++)
        array_push(&tokens, (int32_t)strtol(argv[i], NULL, 10));

    struct runner runner = {0};
    struct error error = {0};
    json_t *json = json_loads(argv[2], 0, NULL);
    const char *adapter_folder = json_string_value(json_object_get(json, "adapter"));
    struct engine_options options = {
        .folder = argv[1],
        .dtype = json_string_value(json_object_get(json, "dtype")),
        .max_model_len = (int)json_integer_value(json_object_get(json, "max_model_len")),
        .hf_overrides = json_object_get(json, "hf_overrides"),
        .disable_fusion = json_is_true(json_object_get(json, "disable_fusion")),
        .max_num_batched_tokens = HEAD_ROWS,
        .enable_lora = adapter_folder != NULL,
        .max_lora_rank = (int)json_integer_value(json_object_get(json, "max_lora_rank")),
        .lora_dtype = json_string_value(json_object_get(json, "lora_dtype")),
        .quantization = json_string_value(json_object_get(json, "quantization")),
        .unquantized = json_string_value(json_object_get(json, "unquantized")),
        .kv_cache_dtype = json_string_value(json_object_get(json, "kv_cache_dtype")),
    };
    bool ok = runner_load(&runner, &options, &error);
    struct adapter *adapter = NULL;
    if (ok && adapter_folder) {
        adapter = runner_open_adapter(&runner, adapter_folder, &error);
        ok = adapter && adapter_check(adapter, &error) && adapter_load(adapter, &error);
    }
    const char *watched = json_string_value(json_object_get(json, "to_be_cached"));
    if (ok && watched)
        watch_attention(runner.backend, watched);
    if (ok)
        write_logits(&runner, adapter, &tokens);
    else
        fprintf(stderr, "%s\n", error.message);
    if (adapter)
        adapter_release(adapter);
    runner_free(&runner);
    json_decref(json);
    array_free(&tokens);
    return !ok;
}
