/* The pass for pipeline parallelism. */
#include <math.h>

#include "plan/passes.h"

static double weights_in(const struct weight *weights, int count)
{
    double total = 0;
    for (int i = 0; i < count; i++)
        total += (double)weights[i].inputs * weights[i].columns;
    return total;
}

/* A stage's time goes by the weights that it multiplies. The head counts with the last layer, since
 * in a small model it outweighs several. */
struct columns plan_layers_of(const struct plan *whole, struct share share)
{
    double before[MAX_LAYERS + 1] = {0};
    int layers = 1;
    for (size_t i = 0; i < whole->ops.count; i++) {
        const struct op *op = &whole->ops.items[i];
        for (; layers <= op->layer; layers++)
            before[layers + 1] = before[layers];
        before[layers] += op_looks_up(op) ? 0 : weights_in(op->weights, op->weight_count);
    }
    before[layers] += weights_in(&whole->head, 1);

    struct columns own = {0};
    for (int stage = 0; stage <= share.stage; stage++) {
        own.first += own.count;
        const int left = share.stages - stage;
        const double goal = before[own.first] + (before[layers] - before[own.first]) / left;
        int end = own.first + 1;
        while (end + left <= layers && fabs(before[end + 1] - goal) <= fabs(before[end] - goal))
            end++;
        own.count = end - own.first;
    }
    return own;
}

/* The first op of a layer or a later one. What follows the last layer belongs to it. */
static size_t start_of(const struct plan *plan, int layer)
{
    size_t index = 0;
    while (index < plan->ops.count && plan->ops.items[index].layer < layer)
        index++;
    return index;
}

/* Appends to `to` an op for each value that is made before op `cut` and read from there on. */
static void pass_values(struct plan *to, const struct plan *from, size_t cut, enum op_kind kind)
{
    bool *is_read = memory_alloc(from->values.count, sizeof *is_read);
    for (size_t i = cut; i < from->ops.count; i++) {
        for (int j = 0; j < MAX_OP_VALUES; j++)
            is_read[from->ops.items[i].inputs[j]] = true;
    }
    for (size_t i = 0; i < cut; i++) {
        const struct op *maker = &from->ops.items[i];
        for (int j = 0; j < MAX_OP_VALUES && maker->outputs[j]; j++) {
            struct op op = {kind, maker->name, .origin = NO_ORIGIN};
            (kind == OP_SEND ? op.inputs : op.outputs)[0] = maker->outputs[j];
            if (is_read[maker->outputs[j]])
                array_push(&to->ops, op);
        }
    }
    free(is_read);
}

void plan_stage(struct plan *plan)
{
    const struct plan all = *plan;
    const struct columns layers = plan_layers_of(plan->whole, plan->share);
    const size_t first = start_of(&all, layers.first);
    const size_t end = start_of(&all, layers.first + layers.count);

    memset(&plan->ops, 0, sizeof plan->ops);
    pass_values(plan, &all, first, OP_RECEIVE);
    for (size_t i = first; i < end; i++)
        array_push(&plan->ops, all.ops.items[i]);
    pass_values(plan, &all, end, OP_SEND);
    free(all.ops.items);

    if (plan->share.stage + 1 < plan->share.stages) {
        plan->result = NO_VALUE;
        plan->head = (struct weight){0};
        plan->head_has_unit_rows = false;
    }
}
