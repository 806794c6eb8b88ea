/* A plan's storage and its printed form. */
#include "plan/plan.h"

/* How many of `count` columns from this one on are neighbours in the checkpoint's matrix. */
static int neighbours_of(const struct weight *weight, int column, int count)
{
    const int run = weight->run;
    return run ? MIN_OF(count, run - (weight->skipped + column) % run) : count;
}

bool weight_slice_read(struct weight_slice slice, void *to, struct error *error)
{
    const size_t length = weight_slice_elements(slice) / slice.count;
    for (int done = 0, count; done < slice.count; done += count) {
        const int column = slice.first + done;
        count = neighbours_of(slice.weight, column, slice.count - done);
        if (!tensor_read(slice.tensor, weight_output(slice.weight, column) * length, count * length,
                         (char *)to + done * length * dtype_size(slice.tensor->dtype), error))
            return false;
    }
    return true;
}

bool weight_read_codes(const struct weight *weight, const struct codes *to, struct error *error)
{
    const size_t groups = DIVIDE_UP(weight->inputs, weight->matrix->quantized->group);
    for (int done = 0, count; done < to->count; done += count) {
        count = neighbours_of(weight, to->first + done, to->count - done);
        const struct codes some = {weight_output(weight, to->first + done), count,
                                   to->codes + (size_t)done * weight->inputs,
                                   to->zeros + done * groups, to->scales + done * groups};
        if (!quantized_read(weight->matrix, &some, error))
            return false;
    }
    return true;
}

const struct op *plan_find_op(const struct plan *plan, enum op_kind kind)
{
    for (size_t i = 0; i < plan->ops.count; i++) {
        if (plan->ops.items[i].kind == kind)
            return &plan->ops.items[i];
    }
    return NULL;
}

int plan_add_value(struct plan *plan, struct axis axis, enum row_space rows)
{
    int width = axis.count * axis.size;
    array_push(&plan->values, (struct plan_value){.axis = axis,
                                                  .rows = rows,
                                                  .width = width,
                                                  .stride = ROUND_UP(width, ROW_ALIGNMENT)});
    return (int)plan->values.count - 1;
}

const char *op_kind_name(enum op_kind kind)
{
    static const char *const names[OP_KINDS] = {
        [OP_EMBED_TOKENS] = "embed_tokens",
        [OP_EMBED_POSITIONS] = "embed_positions",
        [OP_EMBED_TYPES] = "embed_types",
        [OP_ANGLES] = "angles",
        [OP_NORM] = "norm",
        [OP_LINEAR] = "linear",
        [OP_GATED_LINEAR] = "gated_linear",
        [OP_ROTARY] = "rotary",
        [OP_ATTENTION] = "attention",
        [OP_ADD] = "add",
        [OP_SCALE] = "scale",
        [OP_CLAMP] = "clamp",
        [OP_ACTIVATE] = "activate",
        [OP_GATE] = "gate",
        [OP_UNIT_LENGTH] = "unit_length",
        [OP_SELECT] = "select",
        [OP_POOL] = "pool",
        [OP_CONCATENATE] = "concatenate",
        [OP_ROUTE] = "route",
        [OP_DISPATCH] = "dispatch",
        [OP_MIX] = "mix",
        [OP_GIVEN] = "given",
        [OP_SINUSOIDS] = "sinusoids",
        [OP_REGROUP] = "regroup",
        [OP_GATHER] = "gather",
        [OP_SLICE] = "slice",
        [OP_COMBINE] = "combine",
        [OP_SEND] = "send",
        [OP_RECEIVE] = "receive",
    };
    return names[kind];
}

static void print_op(const struct plan *plan, const struct op *op, FILE *out)
{
    static const char *const spaces[ROW_SPACES] = {"tokens", "outputs", "given"};
    fprintf(out, "%-15s %-40s", op_kind_name(op->kind), op->name);
    for (int i = 0; i < MAX_OP_VALUES && op->inputs[i]; i++)
        fprintf(out, " v%d", op->inputs[i]);
    fputs(" ->", out);
    for (int i = 0; i < MAX_OP_VALUES && op->outputs[i]; i++) {
        const struct plan_value *value = &plan->values.items[op->outputs[i]];
        fprintf(out, " v%d[%s", op->outputs[i], spaces[value->rows]);
        if (value->top_k)
            fprintf(out, " x %d", value->top_k);
        fprintf(out, "][%d]", value->width);
    }
    if (op->bank.kind != BANK_NONE)
        fprintf(out, " by %d %s", op->bank.count,
                op->bank.kind == BANK_HEADS ? "heads" : "experts");
    fputc('\n', out);
}

void plan_print(const struct plan *plan, FILE *out)
{
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i]))
        print_op(plan, &plan->ops.items[i], out);
    if (plan->head.matrix)
        fprintf(out, "%-15s %-40s v%d -> logits[outputs][%d]\n", "head", plan->head.matrix->name,
                plan->result, plan->head.columns);
    for (int i = 0; i < plan->cache_group_count; i++) {
        const struct cache_group *group = &plan->cache_groups[i];
        fprintf(out, "cache group %d: %d heads of %d, window %d\n", i, group->heads,
                group->head_size, group->window);
    }
}

void plan_free(struct plan *plan)
{
    for (int kind = 0; !plan->whole && kind < TOWER_KINDS; kind++) {
        if (plan->towers[kind])
            plan_free(plan->towers[kind]);
    }
    array_free(&plan->ops);
    array_free(&plan->values);
    arena_free(&plan->arena);
    if (plan->whole)
        return;
    array_free(&plan->ignored);
    array_free(&plan->untrained);
    pooler_free(&plan->pooler);
}
