/* Opens a model's folder and takes it as far as a finished plan, to which an adapter is then
 * fitted. The parts are the table of model.safetensors, the start of its data, config.json,
 * processor_config.json, the adapter's table and adapter_config.json. Without a table, the model's
 * weights are invented. */
#include <endian.h>
#include <unistd.h>

#include "engine/runner.h"
#include "fuzz/fuzz.h"
#include "fuzz/tensors.h"
#include "plan/adapt.h"

enum {
    DATA_SIZE = 256 << 10, /* of the zeros at the end of a file */
    MAX_INVENTED_LAYERS = 16,
};

static void check_file(const char *path, size_t size)
{
    struct arena arena = {0};
    tensor_array tensors = {0};
    struct error error = {0};
    const int descriptor = safetensors_open(path, &arena, &tensors, &error);
    if (fuzz_outcome(descriptor >= 0, &error)) {
        check_tensors(&tensors, size);
        close(descriptor);
    }
    array_free(&tensors);
    arena_free(&arena);
}

static void write_weights(const char *name, struct str table, struct str data)
{
    const uint64_t size = htole64(table.size);
    struct buffer file = {0};
    buffer_append(&file, STR_OF_ITEMS(&size, 1));
    buffer_append(&file, table);
    buffer_append(&file, data);
    const int failure = truncate(fuzz_write(name, buffer_str(&file)), (off_t)file.size + DATA_SIZE);
    assert(!failure);
    buffer_free(&file);
}

static void fit_adapter(const struct plan *plan)
{
    struct adapter_files files = {0};
    struct adaptation adaptation = {0};
    struct error error = {0};
    fuzz_outcome(adapter_files_open(&files, fuzz_folder(), &error) &&
                     plan_adapt(&adaptation, plan, &files, MAX_LORA_RANK, &error),
                 &error);
    adaptation_free(&adaptation);
    adapter_files_free(&files);
}

/* Which, for a quantized one, goes through its codes, scales and groups. */
static void read_first_rows(const struct plan *plan)
{
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        const struct tensor *matrix = op->weight_count > 0 ? op->weights[0].matrix : NULL;
        float row[256];
        struct error error = {0};
        if (matrix && matrix->shape[1] <= (int64_t)COUNT_OF(row))
            fuzz_outcome(tensor_read_floats(matrix, 0, matrix->shape[1], row, &error), &error);
    }
}

/* With invented weights, a few bytes may rightly ask for a million experts. */
static bool is_deep(struct str config)
{
    json_t *json = fuzz_next_json(&config);
    const double layers = json_number_value(json_object_get(json, "num_hidden_layers"));
    json_decref(json);
    return layers > MAX_INVENTED_LAYERS;
}

void fuzz_one(struct str input)
{
    /* An input of one part is a whole file. */
    if (str_find(input, STR(FUZZ_DIVIDER)) == STR_NOT_FOUND) {
        check_file(fuzz_write("model.safetensors", input), input.size);
        return;
    }
    const struct str table = fuzz_next_part(&input);
    write_weights("model.safetensors", table, fuzz_next_part(&input));
    const struct str config = fuzz_next_part(&input);
    if (table.size == 0 && is_deep(config))
        return;
    fuzz_write("config.json", config);
    fuzz_write("processor_config.json", fuzz_next_part(&input));

    const struct engine_options options = {
        .folder = fuzz_folder(),
        .load_format = table.size > 0 ? "safetensors" : "dummy",
        .enable_lora = input.size > 0,
    };
    struct runner runner = {0};
    struct error error = {0};
    const bool ok = fuzz_outcome(runner_plan(&runner, &options, &error), &error);
    if (ok && table.size > 0)
        read_first_rows(&runner.plan);
    if (ok && options.enable_lora) {
        write_weights("adapter_model.safetensors", fuzz_next_part(&input), STR(""));
        fuzz_write("adapter_config.json", fuzz_next_part(&input));
        fit_adapter(&runner.plan);
    }
    runner_free(&runner);
}
