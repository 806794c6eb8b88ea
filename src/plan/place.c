/* The pass that lays out memory: values by their lifetimes, and the KV cache by its groups. */
#include "plan/passes.h"

/* Puts `index` in the first gap that fits among the live values, which are sorted by place. */
static void place_value(struct plan *plan, int_array *live, int index)
{
    struct plan_value *value = &plan->values.items[index];
    const size_t size = value_floats_per_token(value);
    size_t at = 0;
    value->place = 0;
    for (; at < live->count; at++) {
        const struct plan_value *other = &plan->values.items[live->items[at]];
        if (value->place + size <= other->place)
            break;
        value->place = other->place + value_floats_per_token(other);
    }
    array_push(live, index);
    memmove(&live->items[at + 1], &live->items[at], (live->count - 1 - at) * sizeof *live->items);
    live->items[at] = index;
    plan->floats_per_token = MAX_OF(plan->floats_per_token, value->place + size);
}

static void place_values(struct plan *plan)
{
    size_t *last_read = memory_alloc(plan->values.count, sizeof *last_read);
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        for (int j = 0; j < MAX_OP_VALUES; j++)
            last_read[plan->ops.items[i].inputs[j]] = i;
    }
    last_read[plan->result] = plan->ops.count;

    /* An op's outputs never overlap its inputs, which die only after it. */
    int_array live = {0};
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        const struct op *op = &plan->ops.items[i];
        for (int j = 0; j < MAX_OP_VALUES && op->outputs[j]; j++)
            place_value(plan, &live, op->outputs[j]);

        size_t kept = 0;
        for (size_t j = 0; j < live.count; j++) {
            if (last_read[live.items[j]] > i)
                live.items[kept++] = live.items[j];
        }
        live.count = kept;
    }
    array_free(&live);
    free(last_read);
}

static bool place_in_cache(struct plan *plan, struct op *op, struct error *error)
{
    struct axis keys = plan->values.items[op->inputs[1]].axis;
    struct cache_group *groups = plan->cache_groups;
    int index = 0;
    const bool is_latent = op->attention.latent > 0;
    while (index < plan->cache_group_count &&
           (groups[index].window != op->attention.window || groups[index].head_size != keys.size ||
            groups[index].is_latent != is_latent))
        index++;
    if (index == MAX_CACHE_GROUPS)
        return error_fail(error, ERROR_UNSUPPORTED, "the model has over %d kinds of attention",
                          MAX_CACHE_GROUPS);
    if (index == plan->cache_group_count)
        groups[plan->cache_group_count++] =
            (struct cache_group){op->attention.window, keys.size, .is_latent = is_latent};

    op->cache_group = index;
    op->cache_head = groups[index].heads;
    groups[index].heads += keys.count;
    return groups[index].heads <= MAX_CONFIG_SIZE ||
           error_fail(error, ERROR_TOO_LARGE, "the model has too many key-value heads");
}

bool plan_place(struct plan *plan, struct error *error)
{
    /* A rank's plan keeps the groups of the whole one, since all ranks get the same block tables.
     */
    for (int group = 0; group < plan->cache_group_count; group++)
        plan->cache_groups[group].heads = 0;
    plan->floats_per_token = 0;
    place_values(plan);
    for (size_t i = 0; i < plan->ops.count; i++) {
        struct op *op = &plan->ops.items[i];
        if (op->kind == OP_ATTENTION && !op->attention.bidirectional &&
            !place_in_cache(plan, op, error))
            return false;
    }
    return true;
}
