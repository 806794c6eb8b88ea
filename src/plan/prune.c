/* The pass that drops rows which cannot reach the result. */
#include "plan/passes.h"

/* Every other op but the pooling computes each row from the same row of its inputs. */
static bool needs_all_tokens(const struct op *op)
{
    return op->kind == OP_ATTENTION || op->inputs[0] == NO_VALUE;
}

static void assign_row_spaces(struct plan *plan)
{
    struct plan_value *values = plan->values.items;
    for (size_t i = 0; i < plan->values.count; i++)
        values[i].rows = ROWS_OUTPUTS;

    for (size_t i = plan->ops.count; i-- > 0;) {
        const struct op *op = &plan->ops.items[i];
        if (needs_all_tokens(op))
            values[op->outputs[0]].rows = ROWS_TOKENS;
        if (values[op->outputs[0]].rows == ROWS_TOKENS || op->kind == OP_POOL) {
            for (int j = 0; j < MAX_OP_VALUES; j++)
                values[op->inputs[j]].rows = ROWS_TOKENS;
        }
    }
}

/* Returns `value` in the space of outputs, and records an op for that if one is needed.
 * `selections` holds those that were made before, for each value. */
static int select_rows(struct plan *plan, int *selections, int value, const char *name)
{
    if (value == NO_VALUE || plan->values.items[value].rows == ROWS_OUTPUTS)
        return value;
    if (!selections[value]) {
        selections[value] = plan_add_value(plan, plan->values.items[value].axis, ROWS_OUTPUTS);
        array_push(&plan->ops, (struct op){OP_SELECT, name, {value}, {selections[value]}});
    }
    return selections[value];
}

void plan_prune(struct plan *plan)
{
    assign_row_spaces(plan);

    int *selections = memory_alloc(plan->values.count, sizeof *selections);
    struct op *ops = plan->ops.items;
    size_t count = plan->ops.count;
    memset(&plan->ops, 0, sizeof plan->ops);
    for (size_t i = 0; i < count; i++) {
        struct op op = ops[i];
        if (plan->values.items[op.outputs[0]].rows == ROWS_OUTPUTS && op.kind != OP_POOL) {
            for (int j = 0; j < MAX_OP_VALUES; j++)
                op.inputs[j] = select_rows(plan, selections, op.inputs[j], op.name);
        }
        array_push(&plan->ops, op);
    }
    plan->result = select_rows(plan, selections, plan->result, "result");
    free(selections);
    free(ops);
}
