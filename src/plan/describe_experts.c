/* Records a mixture of experts: a router, and banks of linears between a dispatch and a mix. */
#include "plan/describe_experts.h"

#include "plan/recorder.h"

struct routing config_routing(struct config *json, const char *experts_key, struct routing usual)
{
    struct routing routing = usual;
    routing.experts = config_size_or(json, experts_key, usual.experts);
    routing.top_k = config_size_or(json, "num_experts_per_tok", usual.top_k);
    if (routing.experts > MAX_EXPERTS)
        config_refuse(json, "%s must be at most %d, not %d", experts_key, MAX_EXPERTS,
                      routing.experts);
    if (routing.top_k > routing.experts)
        config_refuse(json, "num_experts_per_tok is %d, but %s is only %d", routing.top_k,
                      experts_key, routing.experts);
    return routing;
}

const struct tensor *routing_bias(scope s, const char *tensor, int experts)
{
    return recorder_take(s, tensor, 0, experts);
}

struct routes route(scope s, const char *name, value x, struct routing settings)
{
    s = scope_biased(scope_in(s, name), false);
    struct weight weight = recorder_take_linear(s, x, settings.experts);
    weight.is_router = true;
    const value logits = recorder_add_linear(s, x, weight, 0, axis_inner(settings.experts));

    if (settings.factor == 0)
        settings.factor = 1;
    const struct op op = {OP_ROUTE, .inputs = {logits.index}, .routing = settings};
    return (struct routes){recorder_add(s, op, axis_inner(2 * settings.top_k)), settings.experts,
                           settings.top_k};
}

/* The same linear in every expert. */
struct projection {
    const char *name;
    enum weight_role role;
    struct axis outputs;
};

/* Gives each weight its rows of a tensor [experts][outputs][inputs], in which a gate's outputs are
 * followed by those of its factor. */
static void unstack(scope s, struct weight *weights, int count)
{
    const bool is_down = weights->role == WEIGHT_EXPERT_DOWN;
    const int columns = weights->columns, outputs = is_down ? columns : 2 * columns;
    if ((int64_t)count * outputs > INT32_MAX) {
        config_refuse(&s.recorder->config, "%d experts of size %d are too large", count, columns);
        return;
    }
    const struct tensor *stack =
        recorder_take_as_matrix(s, is_down ? "down_proj" : "gate_up_proj",
                                (int[]){count, outputs, weights->inputs, 0}, count * outputs);
    const int first = weights->role == WEIGHT_EXPERT_UP ? columns : 0;
    for (int i = 0; i < count; i++)
        weights[i].matrix = recorder_rows(s, stack, i * outputs + first, columns);
}

static value project(scope s, int count, value x, struct projection projection)
{
    if (recorder_failed(s))
        return (value){NO_VALUE};
    const bool is_stacked = scope_has(s, "gate_up_proj");
    const int inputs = recorder_axis(s, x).count, outputs = projection.outputs.count;
    struct weight *weights = memory_alloc(count, sizeof *weights);
    for (int i = 0; i < count; i++) {
        scope module = s;
        module.path =
            arena_format(&s.recorder->plan->arena, "%s.%d.%s", s.path, i, projection.name);
        weights[i] = (struct weight){
            .matrix = is_stacked ? NULL : recorder_take(module, "weight", outputs, inputs),
            .inputs = inputs,
            .columns = outputs,
            .module = module.path,
            .role = projection.role,
        };
    }
    if (is_stacked)
        unstack(s, weights, count);

    const struct bank bank = {BANK_EXPERTS, .count = count};
    const value y = recorder_add_bank(s, x, weights, bank, projection.outputs);
    free(weights);
    return y;
}

/* Records a dispatch or a mix, whose output has `top_k` as `struct plan_value` means it. */
static value move_rows(scope s, enum op_kind kind, value x, struct routes routes, int top_k)
{
    const struct op op = {kind, .inputs = {x.index, routes.choices.index},
                          .routing = {routes.experts, routes.top_k}};
    const value y = recorder_add(s, op, recorder_axis(s, x));
    if (!recorder_failed(s))
        s.recorder->plan->values.items[y.index].top_k = top_k;
    return y;
}

value swiglu_experts(scope s, const char *name, value x, struct routes routes,
                     struct experts experts)
{
    s = scope_in(s, name);
    const struct projection gate = {experts.gate, WEIGHT_EXPERT_GATE, experts.inner};
    const struct projection up = {experts.up, WEIGHT_EXPERT_UP, experts.inner};
    const struct projection down = {experts.down, WEIGHT_EXPERT_DOWN, recorder_axis(s, x)};

    x = move_rows(s, OP_DISPATCH, x, routes, routes.top_k);
    const value gates = project(s, routes.experts, x, gate);
    const value factors = project(s, routes.experts, x, up);
    const value y = project(s, routes.experts, silu_gate(s, gates, factors), down);
    return move_rows(s, OP_MIX, y, routes, 0);
}
