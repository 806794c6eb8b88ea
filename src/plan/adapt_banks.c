/* Fits an adapter to the weights that do not lie as PEFT saw them: experts, which transformers 5
 * stacks into one parameter, and the keys' half of an up-projection, which is absorbed. */
#include "plan/adapt_parts.h"

static const char *within(const struct fitting *fitting, const char *module, const char *name)
{
    return arena_format(&fitting->files->arena, "%s.%s", module, name);
}

/* PEFT wraps the experts' module once for each parameter, and gate_up_proj's wrapper is the inner
 * one. Returns no tensors unless the parameter is a target. */
static struct adapter_module find_stack(const struct fitting *fitting, const char *experts,
                                        bool is_down)
{
    struct adapter_config *config = fitting->files->config;
    struct adapter_module module = adapter_files_find(fitting->files, experts);
    const char *down = within(fitting, module.path, "down_proj");
    const char *parameter = is_down ? down : within(fitting, module.path, "gate_up_proj");
    if (!adapter_config_targets_parameter(config, parameter))
        return (struct adapter_module){parameter};

    if (!is_down && adapter_config_targets_parameter(config, down))
        module = adapter_files_find(fitting->files, within(fitting, experts, "base_layer"));
    if (!module.tensors[ROLE_A] && !module.tensors[ROLE_B])
        error_set(fitting->error, ERROR_INVALID,
                  "%s: the tensors of %s are missing, though target_parameters names it; is the "
                  "adapter for another model?",
                  fitting->files->files.items[0].path, parameter);
    module.path = parameter;
    module.settings = adapter_config_settings(config, parameter, fitting->error);
    return module;
}

void fitting_take_expert(const struct fitting *fitting, struct change *change)
{
    const struct op *op = &fitting->plan->ops.items[change->op];
    const struct weight *weight = change->weight;
    if (adapter_config_saves(fitting->files->config, op->name))
        error_set(fitting->error, ERROR_UNSUPPORTED,
                  "modules_to_save has %s, but stacked experts cannot be replaced", op->name);
    fitting_take_linear(fitting, change);
    if (change->rank > 0)
        return;

    const bool is_down = weight->role == WEIGHT_EXPERT_DOWN;
    const struct adapter_module stack = find_stack(fitting, op->name, is_down);
    const struct factor_shape shape = {weight->inputs, (is_down ? 1 : 2) * weight->columns,
                                       op->bank.count};
    fitting_take_factors(fitting, &stack, shape, change);
    if (change->magnitude || change->b_bias)
        error_set(fitting->error, ERROR_UNSUPPORTED,
                  "%s: use_dora and lora_bias are not supported for target_parameters", stack.path);
    if (change->rank == 0)
        return;

    /* A is [experts][rank][inputs], and B is [outputs][rank][experts]. */
    const size_t expert = op->bank.index, experts = op->bank.count, rank = change->rank;
    const size_t first_output = weight->role == WEIGHT_EXPERT_UP ? weight->columns : 0;
    change->a_cut = (struct cut){expert * rank * weight->inputs, weight->inputs, 1};
    change->b_cut = (struct cut){first_output * rank * experts + expert, rank * experts, experts};
}

static void replace_absorbed(const struct fitting *fitting, struct change *change,
                             struct replacement first)
{
    struct tensor *rows = arena_alloc(&fitting->files->arena, 1, sizeof *rows);
    *rows = tensor_rows(first.source, first.source_index, change->weight->inputs);
    for (int i = 0; i < change->columns; i++)
        array_push(&change->replacements, (struct replacement){i, i, rows});
}

/* (W + BA)^T = W^T + A^T B^T, so the factors swap roles. A bias would add the same to all of a
 * query's scores, which the softmax takes out again. */
void fitting_take_absorbed(const struct fitting *fitting, struct change *change)
{
    const struct weight *weight = change->weight;
    const struct weight upright = {
        .matrix = weight->matrix->stored,
        .inputs = weight->columns,
        .first = (int)(weight->matrix->skipped / weight->columns),
        .columns = weight->inputs,
        .module = weight->module,
    };
    struct change found = {.weight = &upright, .columns = upright.columns};
    fitting_take_linear(fitting, &found);
    if (found.magnitude)
        error_set(
            fitting->error, ERROR_UNSUPPORTED,
            "%s: tensor %s is DoRA on latent attention's up-projection, which is not supported",
            found.magnitude->path, found.magnitude->name);
    if (found.replacements.count > 0)
        replace_absorbed(fitting, change, found.replacements.items[0]);
    array_free(&found.replacements);

    change->rank = found.rank;
    change->scale = found.scale;
    change->a = found.b;
    change->a_cut = (struct cut){(size_t)upright.first * found.rank, 1, found.rank};
    change->b = found.a;
    change->b_cut = (struct cut){0, 1, upright.inputs};
}
