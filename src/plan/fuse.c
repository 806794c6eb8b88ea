/* The pass that joins neighbouring ops. Each rule tries to absorb an op into the one before it.
 * A bank counts as one op, and changes as a whole. */
#include "plan/passes.h"

struct fusion {
    struct op *last;
    const struct op *next;
    const int *readers; /* how many ops read each value */
};

/* Siblings share one packed input. */
static bool weights_are_alike(const struct weight *a, const struct weight *b)
{
    const struct quantized *x = a->matrix->quantized, *y = b->matrix->quantized;
    if (!x || !y)
        return !x && !y && a->coding == b->coding && a->matrix->dtype == b->matrix->dtype;
    if (x->coding != y->coding || x->group != y->group)
        return false;
    return x->order && y->order ? memcmp(x->order, y->order, a->inputs * sizeof *x->order) == 0
                                : x->order == y->order;
}

static bool join_sibling_linears(struct fusion f)
{
    if (f.last->kind != OP_LINEAR || f.next->kind != OP_LINEAR ||
        f.last->activation != ACTIVATION_NONE || f.last->inputs[0] != f.next->inputs[0] ||
        f.last->weight_count == MAX_OP_VALUES || f.last->bank.kind != f.next->bank.kind ||
        f.last->bank.kind == BANK_HEADS)
        return false;
    for (int i = 0; i < op_span(f.last); i++) {
        if (!weights_are_alike(f.last[i].weights, f.next[i].weights))
            return false;
    }
    for (int i = 0; i < op_span(f.last); i++) {
        struct op *op = &f.last[i];
        op->outputs[op->weight_count] = f.next->outputs[0];
        op->weights[op->weight_count++] = f.next[i].weights[0];
    }
    return true;
}

static bool join_gate(struct fusion f)
{
    if (f.last->kind != OP_LINEAR || f.last->weight_count != 2 || f.next->kind != OP_GATE)
        return false;
    for (int i = 0; i < 2; i++) {
        if (f.next->inputs[i] != f.last->outputs[i] || f.readers[f.next->inputs[i]] != 1)
            return false;
    }
    for (struct op *op = f.last; op < f.last + op_span(f.last); op++) {
        op->kind = OP_GATED_LINEAR;
        op->activation = f.next->activation;
        op->outputs[0] = f.next->outputs[0];
        op->outputs[1] = NO_VALUE;
    }
    return true;
}

static bool join_activation(struct fusion f)
{
    if (f.last->kind != OP_LINEAR || f.last->weight_count != 1 || f.last->bank.kind != BANK_NONE ||
        f.last->activation != ACTIVATION_NONE || f.next->kind != OP_ACTIVATE ||
        f.next->inputs[0] != f.last->outputs[0] || f.readers[f.next->inputs[0]] != 1)
        return false;
    f.last->activation = f.next->activation;
    f.last->outputs[0] = f.next->outputs[0];
    return true;
}

static bool join_add_and_norm(struct fusion f)
{
    if (f.last->kind != OP_ADD || f.next->kind != OP_NORM ||
        f.next->inputs[0] != f.last->outputs[0])
        return false;
    struct op norm = *f.next;
    memcpy(norm.inputs, f.last->inputs, sizeof norm.inputs);
    norm.factor = f.last->factor;
    norm.outputs[1] = f.last->outputs[0];
    *f.last = norm;
    return true;
}

void plan_fuse(struct plan *plan)
{
    struct op *ops = plan->ops.items;
    int *readers = memory_alloc(plan->values.count, sizeof *readers);
    readers[plan->result]++;
    for (size_t i = 0; i < plan->ops.count; i += op_span(&ops[i])) {
        for (int j = 0; j < MAX_OP_VALUES; j++)
            readers[ops[i].inputs[j]]++;
    }

    struct op *last = ops;
    for (size_t i = op_span(ops), span; i < plan->ops.count; i += span) {
        span = op_span(&ops[i]);
        struct fusion fusion = {last, &ops[i], readers};
        if (join_sibling_linears(fusion) || join_gate(fusion) || join_activation(fusion) ||
            join_add_and_norm(fusion))
            continue;
        last += op_span(last);
        memmove(last, &ops[i], span * sizeof *ops);
    }
    plan->ops.count = last + op_span(last) - ops;
    free(readers);
}
