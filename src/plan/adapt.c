/* Matches an adapter's modules with a plan's weights by name, and checks their shapes. */
#include <inttypes.h>

#include "plan/adapt_parts.h"

/* As the plan has a convolution: with all axes but the first as one. */
static const struct tensor *as_matrix(const struct fitting *fitting, const struct tensor *stored)
{
    struct tensor *matrix = arena_alloc(&fitting->files->arena, 1, sizeof *matrix);
    *matrix = tensor_as_matrix(stored, stored->shape[0]);
    return matrix;
}

const struct tensor *fitting_take(const struct fitting *fitting, struct tensor *tensor, int rows,
                                  int columns)
{
    if (!tensor || fitting->error->kind != ERROR_NONE)
        return NULL;
    const struct tensor wanted = tensor_of_shape(NULL, rows, columns);
    if (tensor->dtype == DTYPE_OTHER) {
        error_set(fitting->error, ERROR_UNSUPPORTED,
                  "%s: tensor %s has type %s; only F32, F16 and BF16 are supported", tensor->path,
                  tensor->name, tensor->dtype_text);
        return NULL;
    }
    const bool flattens =
        fitting->has_convolutions && tensor->rank > 2 && rows > 0 && tensor->shape[0] == rows;
    const struct tensor *flat = flattens ? as_matrix(fitting, tensor) : tensor;
    if (flat->rank == wanted.rank && memcmp(flat->shape, wanted.shape, sizeof wanted.shape) == 0) {
        tensor->used = true;
        return flat;
    }

    struct buffer shapes = {0};
    tensor_format_shape(tensor, &shapes);
    buffer_append(&shapes, STR("], but the model needs ["));
    tensor_format_shape(&wanted, &shapes);
    error_set(fitting->error, ERROR_INVALID,
              "%s: tensor %s has shape [%s]; is the adapter for another model%s?", tensor->path,
              tensor->name, shapes.data,
              pooler_classifies(&fitting->plan->pooler)
                  ? ", or for another num_labels (--hf-overrides)"
                  : "");
    buffer_free(&shapes);
    return NULL;
}

static const char *weights_path(const struct fitting *fitting)
{
    return fitting->files->files.items[0].path;
}

static struct tensor *require(const struct fitting *fitting, const struct adapter_module *module,
                              enum role role, const char *name)
{
    if (!module->tensors[role])
        error_set(fitting->error, ERROR_MALFORMED, "%s: the %s of %s is missing",
                  weights_path(fitting), name, module->path);
    return module->tensors[role];
}

static void check_rank(const struct fitting *fitting, const struct adapter_module *module,
                       const struct tensor *a, int experts)
{
    const int rank = module->settings.rank;
    if (a->rank == 2 && a->shape[0] % experts == 0 && a->shape[0] / experts != rank)
        error_set(fitting->error, ERROR_INVALID,
                  "%s: tensor %s has rank %" PRId64 ", but adapter_config.json gives it rank %d",
                  a->path, a->name, a->shape[0] / experts, rank);
    if (rank > fitting->max_rank)
        error_set(fitting->error, ERROR_INVALID,
                  "%s: %s has rank %d, which is above --max-lora-rank %d", a->path, module->path,
                  rank, fitting->max_rank);
}

/* Of the matrix that a change's weight may be a slice of. */
static int whole_columns(const struct fitting *fitting, const struct change *change)
{
    const struct weight *weight = change->weight;
    if (change->is_table || weight == &fitting->plan->head)
        return change->columns;
    return (int)weight->matrix->shape[weight->transposed ? 1 : 0];
}

void fitting_take_factors(const struct fitting *fitting, const struct adapter_module *module,
                          struct factor_shape shape, struct change *change)
{
    const enum role role_a = change->is_table ? ROLE_EMBEDDING_A : ROLE_A;
    const enum role role_b = change->is_table ? ROLE_EMBEDDING_B : ROLE_B;
    if (!module->tensors[role_a] && !module->tensors[role_b])
        return;
    struct tensor *a = require(fitting, module, role_a, "lora_A");
    struct tensor *b = require(fitting, module, role_b, "lora_B");
    if (!a || !b)
        return;

    const struct module_settings *settings = &module->settings;
    const bool follows_embedding =
        change->weight == &fitting->plan->head && adapter_config_ties_ends(fitting->files->config);
    if (settings->objection && !follows_embedding)
        error_set(fitting->error, ERROR_INVALID, "%s: tensor %s is for a module that %s leaves out",
                  a->path, a->name, settings->objection);
    if (change->weight == &fitting->plan->head && fitting->plan->head_has_unit_rows)
        error_set(fitting->error, ERROR_UNSUPPORTED,
                  "%s: tensor %s is for a head that normalizes its weights, which only "
                  "modules_to_save can change",
                  a->path, a->name);
    check_rank(fitting, module, a, shape.experts);
    if (fitting->error->kind != ERROR_NONE)
        return;

    const int outputs = shape.outputs;
    change->rank = settings->rank;
    change->scale = settings->scale;
    change->a = fitting_take(fitting, a, change->rank * shape.experts, shape.inputs);
    change->b = fitting_take(fitting, b, outputs, change->rank * shape.experts);
    if (settings->lora_bias)
        change->b_bias =
            fitting_take(fitting, require(fitting, module, ROLE_B_BIAS, "lora_B.bias"), 0, outputs);
    if (settings->dora)
        change->magnitude = fitting_take(
            fitting, require(fitting, module, ROLE_MAGNITUDE, "lora_magnitude_vector"), 0, outputs);
}

static void check_saved(const struct fitting *fitting, const struct adapter_module *module)
{
    if (adapter_config_saves(fitting->files->config, module->path) && !module->tensors[ROLE_A] &&
        !module->tensors[ROLE_EMBEDDING_A])
        require(fitting, module, ROLE_OWN_WEIGHT, "modules_to_save weight");
}

static const struct tensor *take_weight(const struct fitting *fitting,
                                        const struct adapter_module *module, int rows, int columns)
{
    const struct tensor *base =
        fitting_take(fitting, module->tensors[ROLE_BASE_WEIGHT], rows, columns);
    const struct tensor *own =
        fitting_take(fitting, module->tensors[ROLE_OWN_WEIGHT], rows, columns);
    return own ? own : base;
}

static void take_whole_matrix(const struct fitting *fitting, struct change *change)
{
    const struct weight *weight = change->weight;
    const struct adapter_module module = adapter_files_find(fitting->files, weight->module);
    if (weight->turned && (module.tensors[ROLE_OWN_WEIGHT] || module.tensors[ROLE_BASE_WEIGHT]))
        error_set(fitting->error, ERROR_UNSUPPORTED,
                  "%s: the weight of %s, a quantized Conv1D, cannot be replaced",
                  weights_path(fitting), weight->module);
    const struct tensor *matrix =
        take_weight(fitting, &module, (int)weight->matrix->shape[0], (int)weight->matrix->shape[1]);
    for (int i = 0; matrix && i < weight->columns; i++)
        array_push(&change->replacements,
                   (struct replacement){i, weight_output(weight, i), matrix});
}

/* The change's columns and replacements are settled. */
static void take_terms(const struct fitting *fitting, struct change *change)
{
    const struct weight *weight = change->weight;
    const struct adapter_module module = adapter_files_find(fitting->files, weight->module);
    check_saved(fitting, &module);
    const struct factor_shape table = {change->columns, weight->inputs, 1};
    const struct factor_shape linear = {weight->inputs, whole_columns(fitting, change), 1};
    fitting_take_factors(fitting, &module, change->is_table ? table : linear, change);
    if (weight->bias && (change->columns != weight->columns || weight->bias->descriptor < 0) &&
        change->replacements.count > 0)
        require(fitting, &module, ROLE_BIAS, "bias");
    if (weight->bias)
        change->bias = fitting_take(fitting, module.tensors[ROLE_BIAS], 0, linear.outputs);
}

void fitting_take_linear(const struct fitting *fitting, struct change *change)
{
    take_whole_matrix(fitting, change);
    take_terms(fitting, change);
}

static void add_change(struct adaptation *adaptation, struct change change)
{
    if (change.rank > 0 || change.bias || change.replacements.count > 0)
        array_push(&adaptation->changes, change);
    else
        array_free(&change.replacements);
}

static void add_norm(struct adaptation *adaptation, const struct fitting *fitting, int index)
{
    const struct op *op = &fitting->plan->ops.items[index];
    const struct adapter_module module = adapter_files_find(fitting->files, op->name);
    check_saved(fitting, &module);
    struct change change = {index, .gain = take_weight(fitting, &module, 0, op->norm.size)};
    if (op->norm.bias)
        change.bias = fitting_take(fitting, module.tensors[ROLE_BIAS], 0, op->norm.size);
    if (change.gain || change.bias)
        array_push(&adaptation->changes, change);
}

/* A router that is saved whole brings the bias of its scores. */
static void add_routing(struct adaptation *adaptation, const struct fitting *fitting, int index)
{
    const struct op *op = &fitting->plan->ops.items[index];
    const struct adapter_module module = adapter_files_find(fitting->files, op->name);
    const struct change change = {
        index, .bias = fitting_take(fitting, module.tensors[ROLE_BIAS], 0, op->routing.experts)};
    if (change.bias)
        array_push(&adaptation->changes, change);
}

static struct change no_change(const struct plan *plan, int index, int part)
{
    if (index == (int)plan->ops.count)
        return (struct change){index, .weight = &plan->head, .columns = plan->head.columns};
    const struct op *op = &plan->ops.items[index];
    return (struct change){index, part, &op->weights[part], .is_table = op_looks_up(op),
                           .columns = op->weights[part].columns};
}

static void add_changes(struct adaptation *adaptation, const struct fitting *fitting)
{
    const struct plan *plan = fitting->plan;
    struct change head = no_change(plan, (int)plan->ops.count, 0);
    for (int i = 0; i < (int)plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind == OP_NORM)
            add_norm(adaptation, fitting, i);
        if (op->routing.bias)
            add_routing(adaptation, fitting, i);
        for (int part = 0; part < op->weight_count; part++) {
            struct change change = no_change(plan, i, part);
            if (op->kind == OP_EMBED_TOKENS) {
                fitting_take_vocabulary(fitting, &change, plan->head.matrix ? &head : NULL);
                adaptation->vocab_size = change.columns;
                take_terms(fitting, &change);
            } else if (op->bank.kind == BANK_EXPERTS) {
                fitting_take_expert(fitting, &change);
            } else if (change.weight->role == WEIGHT_ABSORBED) {
                fitting_take_absorbed(fitting, &change);
            } else {
                fitting_take_linear(fitting, &change);
            }
            add_change(adaptation, change);
        }
    }
    if (plan->head.matrix) {
        take_terms(fitting, &head);
        add_change(adaptation, head);
    }
}

/* The module may be one of the wrappers itself. */
static bool is_within(const char *name, const char *module)
{
    const struct str wanted = str_from(adapter_short_name(module));
    for (const char *at = name, *end = adapter_short_name(name); at <= end; at++) {
        if ((at == name || at[-1] == '.') && str_starts_with(str_from(at), wanted))
            return true;
    }
    return false;
}

static bool is_ignored(const struct plan *plan, const struct tensor *tensor)
{
    for (size_t i = 0; i < plan->ignored.count; i++) {
        if (is_within(tensor->name, plan->ignored.items[i]))
            return true;
    }
    for (int kind = 0; kind < TOWER_KINDS; kind++) {
        if (plan->towers[kind] && is_ignored(plan->towers[kind], tensor))
            return true;
    }
    return false;
}

static void check_all_used(const struct fitting *fitting)
{
    const tensor_array *tensors = &fitting->files->tensors;
    for (size_t i = 0; i < tensors->count; i++) {
        const struct tensor *tensor = tensors->items[i];
        if (!tensor->used && !is_ignored(fitting->plan, tensor))
            error_set(fitting->error, ERROR_INVALID,
                      "%s: tensor %s matches nothing in this model and adapter_config.json",
                      tensor->path, tensor->name);
    }
}

/* The same for a module in every layer: its short name without the digits. */
static const char *kind_of(struct arena *arena, const char *module)
{
    char *kind = arena_format(arena, "%s", adapter_short_name(module));
    char *end = kind;
    for (const char *next = kind; *next; next++) {
        if (*next < '0' || *next > '9')
            *end++ = *next;
    }
    *end = '\0';
    return kind;
}

/* `twin` is the path of an adapted module of the same kind, whose prefix the config is written for.
 */
static void check_target(const struct fitting *fitting, const char *name, const char *twin)
{
    struct adapter_files *files = fitting->files;
    const struct adapter_module module = adapter_files_find(files, name);
    if (module.tensors[ROLE_A] || module.tensors[ROLE_OWN_WEIGHT] ||
        module.tensors[ROLE_BASE_WEIGHT])
        return;
    const char *path = arena_format(&files->arena, "%.*s%s", (int)(adapter_short_name(twin) - twin),
                                    twin, adapter_short_name(name));
    if (!adapter_config_settings(files->config, path, fitting->error).objection)
        error_set(fitting->error, ERROR_INVALID,
                  "%s: the tensors of %s are missing, though target_modules names it; is the "
                  "adapter for another model?",
                  weights_path(fitting), path);
}

/* An adapter for a model with fewer layers fits, but leaves some of its targets out. */
static void check_all_targets(const struct fitting *fitting)
{
    struct adapter_files *files = fitting->files;
    json_t *adapted = json_object();
    for (size_t i = 0; i < files->modules.count; i++) {
        const struct adapter_module *module = &files->modules.items[i];
        if (module->tensors[ROLE_A])
            json_object_set_new_nocheck(adapted, kind_of(&files->arena, module->path),
                                        json_string_nocheck(module->path));
    }
    for (size_t i = 0; i < fitting->plan->ops.count; i++) {
        const struct op *op = &fitting->plan->ops.items[i];
        for (int part = 0; part < op->weight_count; part++) {
            const char *name = adapter_files_find(files, op->weights[part].module).path;
            const json_t *twin = json_object_get(adapted, kind_of(&files->arena, name));
            if (twin)
                check_target(fitting, name, json_string_value(twin));
        }
    }
    json_decref(adapted);
}

/* A weight is a base weight where modules_to_save names only a module above its own. */
static void check_untrained(const struct fitting *fitting)
{
    const struct plan *plan = fitting->plan;
    for (size_t i = 0; i < plan->untrained.count; i++) {
        const struct adapter_module module =
            adapter_files_find(fitting->files, plan->untrained.items[i]);
        if (!module.tensors[ROLE_OWN_WEIGHT] && !module.tensors[ROLE_BASE_WEIGHT])
            error_set(fitting->error, ERROR_INVALID,
                      "%s: has no %s, which the model lacks too; it must be in modules_to_save",
                      weights_path(fitting), plan->untrained.items[i]);
    }
}

/* A pooling model leaves out the heads of other tasks, so the adapter's would be lost. */
static void check_task(const struct fitting *fitting)
{
    static const char *const types[MODEL_TASKS] = {
        [TASK_CLASSIFY] = "SEQ_CLS", [TASK_TOKEN_CLASSIFY] = "TOKEN_CLS"};
    const enum model_task served = fitting->plan->pooler.task;
    for (enum model_task task = 0; served != TASK_GENERATE && task < MODEL_TASKS; task++) {
        if (task != served && types[task] &&
            adapter_config_has_task(fitting->files->config, types[task]))
            error_set(fitting->error, ERROR_INVALID,
                      "%s: its task_type is %s, but the server's task is %s; it needs "
                      "--pooler-config.task %s",
                      weights_path(fitting), types[task], pooler_task_name(served),
                      pooler_task_name(task));
    }
}

/* Returns whether any of them changes. */
static bool adapt_towers(struct adaptation *adaptation, struct fitting fitting)
{
    struct plan *const *towers = fitting.plan->towers;
    bool changes = false;
    fitting.has_convolutions = true;
    for (int kind = 0; kind < TOWER_KINDS; kind++) {
        struct adaptation own = {0};
        fitting.plan = towers[kind];
        if (!fitting.plan)
            continue;
        add_changes(&own, &fitting);
        check_all_targets(&fitting);
        if (own.changes.count > 0)
            adaptation->towers[kind] = memory_copy(&own, sizeof own);
        changes |= own.changes.count > 0;
    }
    return changes;
}

bool plan_adapt(struct adaptation *adaptation, const struct plan *plan, struct adapter_files *files,
                int max_rank, struct error *error)
{
    const struct fitting fitting = {plan, files, max_rank, error};
    check_task(&fitting);
    add_changes(adaptation, &fitting);
    const bool changes_towers = adapt_towers(adaptation, fitting);
    check_all_used(&fitting);
    check_all_targets(&fitting);
    check_untrained(&fitting);
    if (adaptation->changes.count == 0 && adaptation->vocab_size == plan->vocab_size &&
        !changes_towers)
        error_set(error, ERROR_INVALID, "%s: changes nothing that text passes through",
                  weights_path(&fitting));
    return error->kind == ERROR_NONE;
}

void adaptation_free(struct adaptation *adaptation)
{
    for (size_t i = 0; i < adaptation->changes.count; i++)
        array_free(&adaptation->changes.items[i].replacements);
    array_free(&adaptation->changes);
    for (int kind = 0; kind < TOWER_KINDS; kind++) {
        if (adaptation->towers[kind])
            adaptation_free(adaptation->towers[kind]);
        free(adaptation->towers[kind]);
    }
}
