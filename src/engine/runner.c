/* Takes a model from its folder to a back end, and runs its plan op by op. */
#include "engine/runner.h"

#include <errno.h>
#include <math.h>

#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "base/log.h"
#include "base/machine.h"
#include "engine/sizing.h"
#include "models/families.h"
#include "plan/passes.h"

/* A tower needs all of its rows, so it is not pruned. */
static bool finish_plan(struct plan *plan, const struct engine_options *options,
                        struct error *error)
{
    if (!options->disable_fusion)
        plan_fuse(plan);
    for (int kind = 0; kind < TOWER_KINDS; kind++) {
        if (plan->towers[kind] && !finish_plan(plan->towers[kind], options, error))
            return false;
    }
    return plan_place(plan, error);
}

bool runner_plan(struct runner *runner, const struct engine_options *options, struct error *error)
{
    runner->max_rank = options->max_lora_rank ? options->max_lora_rank : MAX_LORA_RANK;
    if (runner->max_rank > MAX_LORA_RANK)
        return error_fail(error, ERROR_INVALID, "--max-lora-rank must be at most %d, not %d",
                          MAX_LORA_RANK, runner->max_rank);
    struct checkpoint_options wanted = {
        .source = checkpoint_source(options->load_format),
        .overrides = options->hf_overrides,
        .max_model_len = options->max_model_len,
        .cancelled = options->cancelled,
    };
    runner->checkpoint = checkpoint_open(options->folder, wanted, error);
    if (!runner->checkpoint)
        return false;

    struct config config = checkpoint_config(runner->checkpoint, error);
    const struct model_family *family = families_find(&config);
    runner->plan.adapters_may_bring_heads = options->enable_lora;
    runner->plan.skips_towers[TOWER_SIGHT] = options->skip_sight;
    runner->plan.skips_towers[TOWER_HEARING] = options->skip_hearing;
    if (!family ||
        !pooler_load(&runner->plan.pooler, runner->checkpoint, &options->pooler, error) ||
        !plan_describe(&runner->plan, family, runner->checkpoint, error))
        return false;
    const struct quantizing quantizing = {options->quantization, options->unquantized,
                                          checkpoint_quantization(runner->checkpoint)};
    if (!plan_quantize(&runner->plan, quantizing, error))
        return false;
    plan_prune(&runner->plan);
    return finish_plan(&runner->plan, options, error);
}

static bool open_trace(struct runner *runner, const char *path, struct error *error)
{
    runner->trace = fopen(path, "we");
    if (!runner->trace)
        return error_fail(error, ERROR_SYSTEM, "--trace %s: %s", path, strerror(errno));
    plan_print(runner->backend->plan, runner->trace);
    fflush(runner->trace);
    return true;
}

struct backend *runner_create_backend(const struct plan *plan, struct backend_options wanted,
                                      const struct engine_options *options, struct error *error)
{
    wanted.dtype = dtype_from_name(options->dtype);
    wanted.adapter_dtype = dtype_from_name(options->lora_dtype);
    wanted.fp8_cache = options->kv_cache_dtype && strcmp(options->kv_cache_dtype, "auto") != 0;
    wanted.memory_utilization =
        options->kv_cache_memory_bytes ? 0 : options->gpu_memory_utilization;
    wanted.takes_free_memory = options->kv_cache_memory_bytes > 0;
    wanted.is_eager = options->enforce_eager;
    wanted.keeps_values = options->trace_path != NULL;
    wanted.profiles = options->profile;
    const char *device = options->device ? options->device : "auto";
    if (strcmp(device, "cpu") == 0)
        return cpu_create(plan, wanted, error);

    struct error cause = {0};
    struct backend *backend = cuda_create(plan, wanted, &cause);
    if (backend && options->profile)
        log_warning("--profile times the CPU's ops only; Nsight Systems shows a GPU's");
    if (backend)
        return backend;
    if (strcmp(device, "cuda") == 0 || cause.kind == ERROR_TOO_LARGE) {
        error_set(error, cause.kind, "%s; --device cpu runs without a GPU", cause.message);
        return NULL;
    }
    if (cause.kind != ERROR_NOT_FOUND)
        log_warning("the model runs on the CPU: %s", cause.message);
    return cpu_create(plan, wanted, error);
}

struct engine_options runner_settle_device(const struct runner *runner,
                                           const struct engine_options *options)
{
    struct engine_options settled = *options;
    settled.device = runner->backend->own_memory ? "cuda" : "cpu";
    return settled;
}

size_t runner_spare_host_memory(const struct runner *runner)
{
    return runner->backend->own_memory ? machine_free_memory() : runner->spare_memory;
}

/* Towers will run in this process, so the first rank must see what its hold on the GPU costs. */
bool runner_add_idle_backend(struct runner *runner, const struct engine_options *options,
                             struct error *error)
{
    const struct plan *plan = &runner->plan;
    const bool has_towers = plan->towers[TOWER_SIGHT] || plan->towers[TOWER_HEARING];
    const struct backend_options wanted = {.threads = 1, .is_idle = !has_towers};
    runner->backend = runner_create_backend(plan, wanted, options, error);
    return runner->backend != NULL;
}

bool runner_prepare(struct runner *runner, const struct engine_options *options,
                    struct allowance allowance, struct error *error)
{
    const struct backend_options wanted = {
        .threads = options->threads ? options->threads : allowance.cores,
        .peers = allowance.peers,
        .sibling = runner->sibling,
        .index_on_host = allowance.index_on_host,
        .bytes_taken = allowance.index_on_host == 0 ? options->gpu_bytes_taken : 0};
    if (allowance.peers && !plan_divide(&runner->part, &runner->plan, allowance.share, error))
        return false;
    runner->backend = runner_create_backend(allowance.peers ? &runner->part : &runner->plan, wanted,
                                            options, error);
    if (!runner->backend ||
        (options->trace_path && !open_trace(runner, options->trace_path, error)))
        return false;

    /* A step is sized for all the threads that work on it at once. */
    struct engine_options settled = *options;
    settled.threads = wanted.threads * MAX_OF(allowance.share.ranks, 1);
    const size_t own_memory = runner->backend->own_memory;
    runner->spare_memory = own_memory ? own_memory : allowance.free_memory;
    return sizing_choose(runner->backend, &settled, runner->spare_memory, &runner->limits, error);
}

bool runner_load_weights(struct runner *runner, struct error *error)
{
    struct backend *backend = runner->backend;
    if (!backend->table->load(backend, &runner->limits, error))
        return false;
    const size_t taken = sizing_all_bytes(backend, &runner->limits);
    runner->spare_memory -= MIN_OF(taken, runner->spare_memory);
    return true;
}

bool runner_load(struct runner *runner, const struct engine_options *options, struct error *error)
{
    const struct allowance all = {.cores = options->threads ? 0 : machine_cores(),
                                  .free_memory = machine_free_memory()};
    return runner_plan(runner, options, error) && runner_prepare(runner, options, all, error) &&
           runner_load_weights(runner, error);
}

struct paging runner_paging(const struct runner *runner, const struct engine_options *options)
{
    const struct plan *plan = &runner->plan;
    struct paging paging = {runner->limits, .prefix_caching = !options->disable_prefix_caching &&
                                                              !plan->bidirectional};
    for (int group = 0; group < paging.limits.cache_groups; group++)
        paging.windows[group] = plan->cache_groups[group].window;
    return paging;
}

void runner_free(struct runner *runner)
{
    if (runner->trace)
        fclose(runner->trace);
    if (runner->backend)
        runner->backend->table->free(runner->backend);
    plan_free(&runner->part);
    plan_free(&runner->plan);
    if (runner->checkpoint)
        checkpoint_free(runner->checkpoint);
}

/* Sums up a value's last row, which a hook on the same module in transformers can be compared with.
 */
static void trace_value(const struct runner *runner, const struct step *step, const struct op *op,
                        int index)
{
    const struct plan_value *shape = &runner->backend->plan->values.items[index];
    int rows = step_rows(step, shape->rows);
    if (rows == 0)
        return;
    float *row = memory_alloc(shape->width, sizeof *row);
    runner->backend->table->read(runner->backend, index, (struct columns){rows - 1, 1}, row);

    double sum = 0;
    double squares = 0;
    for (int i = 0; i < shape->width; i++) {
        sum += row[i];
        squares += (double)row[i] * row[i];
    }
    fprintf(runner->trace, "%s %s v%d [%d][%d] mean %.9g rms %.9g first %.9g last %.9g\n",
            op_kind_name(op->kind), op->name, index, rows, shape->width, sum / shape->width,
            sqrt(squares / shape->width), row[0], row[shape->width - 1]);
    fflush(runner->trace);
    free(row);
}

void runner_run(const struct runner *runner, const struct batch *batch)
{
    struct backend *backend = runner->backend;
    const struct plan *plan = backend->plan;
    backend->table->begin(backend, batch->step, batch->adapters);
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        if (runner->interrupted)
            return;
        const struct op *op = &plan->ops.items[i];
        backend->table->ops[op->kind](backend, op);
        for (int j = 0; runner->trace && j < MAX_OP_VALUES; j++) {
            if (op->outputs[j] != NO_VALUE)
                trace_value(runner, batch->step, op, op->outputs[j]);
        }
    }

    if (!batch->step->is_steered_late)
        runner_sample(runner, batch);
    if (batch->vectors)
        backend->table->read(backend, plan->result, (struct columns){0, batch->step->output_count},
                             batch->vectors);
}

void runner_sample(const struct runner *runner, const struct batch *batch)
{
    struct backend *backend = runner->backend;
    if (backend->plan->head.matrix && !runner->interrupted)
        backend->table->sample(backend, batch->step, batch->results);
}

bool runner_collect(const struct runner *runner, struct error *error)
{
    struct backend *backend = runner->backend;
    if (backend->table->collect)
        backend->table->collect(backend);
    return backend_check(backend, error);
}

/* Vectors are read at once, which leaves no time; and a first stage cannot know what was drawn. */
bool runner_runs_ahead(const struct runner *runner, int stages)
{
    return runner->backend->table->collect && runner->plan.head.matrix && stages <= 1;
}
