/* Makes a rank's plan, and checks that there is something for every rank to do. */
#include "plan/passes.h"

bool plan_check_share(const struct plan *plan, struct share share, struct error *error)
{
    int layers = 0, heads = MAX_CONFIG_SIZE;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        layers = MAX_OF(layers, op->layer + 1);
        if (op->kind == OP_ATTENTION)
            heads = MIN_OF(heads, plan->values.items[op->inputs[0]].axis.count);
    }
    if (share.stages > layers)
        return error_fail(error, ERROR_INVALID,
                          "--pipeline-parallel-size is %d, but the model has only %d layers",
                          share.stages, layers);
    if (share.ranks > heads || share.ranks > plan->vocab_size)
        return error_fail(error, ERROR_INVALID,
                          "--tensor-parallel-size is %d, but the model has only %d %s", share.ranks,
                          MIN_OF(heads, plan->vocab_size),
                          heads <= plan->vocab_size ? "attention heads" : "tokens");
    return true;
}

bool plan_divide(struct plan *part, const struct plan *whole, struct share share,
                 struct error *error)
{
    if (!plan_check_share(whole, share, error))
        return false;
    *part = *whole;
    part->whole = whole;
    part->share = share;
    memset(&part->arena, 0, sizeof part->arena);
    memset(&part->ops, 0, sizeof part->ops);
    memset(&part->values, 0, sizeof part->values);
    for (size_t i = 0; i < whole->values.count; i++)
        array_push(&part->values, whole->values.items[i]);
    for (size_t i = 0; i < whole->ops.count; i++) {
        array_push(&part->ops, whole->ops.items[i]);
        array_last(&part->ops).origin = (int)i;
    }

    if (share.ranks > 1)
        plan_shard(part);
    plan_stage(part);
    return plan_place(part, error);
}
