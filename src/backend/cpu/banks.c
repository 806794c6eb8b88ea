/* Runs a bank: each of its linears on its own rows or its own head. */
#include "backend/cpu/state.h"

static int head_size_of(const struct cpu *cpu, int value)
{
    return cpu->base.plan->values.items[value].axis.size;
}

void banks_lay_out(struct cpu *cpu, struct region *region)
{
    const struct plan *plan = cpu->base.plan;
    size_t widest = 0;
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        const struct op *op = &plan->ops.items[i];
        const size_t size = head_size_of(cpu, op->outputs[0]);
        if (op->bank.kind == BANK_HEADS && size % PANEL != 0)
            widest = MAX_OF(widest, ROUND_UP(size, PANEL));
    }
    cpu->head_outputs = region_take(region, cpu_linear_rows(cpu), widest * sizeof(float));
}

static struct rows rows_of_expert(const struct cpu *cpu, int value, int expert)
{
    const int32_t *first = &cpu->dispatch.first_rows[expert];
    struct rows rows = cpu_rows(cpu, value);
    rows.data = row_at(rows, *first);
    rows.count = first[1] - first[0];
    rows.adapters = rows.adapters ? rows.adapters + *first : NULL;
    return rows;
}

/* Of an expert that no token chose, not even the op is read. */
static void run_experts(struct cpu *cpu, const struct op *bank)
{
    const int32_t *first_rows = cpu->dispatch.first_rows;
    for (int expert = 0; expert < bank->bank.count; expert++) {
        if (first_rows[expert] == first_rows[expert + 1])
            continue;
        struct rows outputs[MAX_OP_VALUES];
        for (int i = 0; i < MAX_OP_VALUES && bank->outputs[i]; i++)
            outputs[i] = rows_of_expert(cpu, bank->outputs[i], expert);
        linear_run(cpu, &cpu_weights(cpu, bank + expert)->matrix,
                   rows_of_expert(cpu, bank->inputs[0], expert), outputs,
                   cpu_activation(cpu, bank->activation));
    }
}

static struct rows columns_of_head(const struct cpu *cpu, int value, int head)
{
    struct rows rows = cpu_rows(cpu, value);
    rows.width = head_size_of(cpu, value);
    rows.data += (size_t)head * rows.width;
    return rows;
}

/* A linear writes whole panels, so a head that ends within one is made elsewhere and copied. */
static void run_heads(struct cpu *cpu, const struct op *bank)
{
    for (int head = 0; head < bank->bank.count; head++) {
        const struct rows out = columns_of_head(cpu, bank->outputs[0], head);
        struct rows written = out;
        if (out.width % PANEL != 0) {
            written.data = cpu->head_outputs;
            written.stride = ROUND_UP(out.width, PANEL);
        }
        linear_run(cpu, &cpu_weights(cpu, bank + head)->matrix,
                   columns_of_head(cpu, bank->inputs[0], head), &written, NULL);
        for (int row = 0; written.data != out.data && row < out.count; row++)
            memcpy(row_at(out, row), row_at(written, row), out.width * sizeof(float));
    }
}

void banks_op(struct backend *backend, const struct op *op)
{
    if (op->bank.kind == BANK_NONE)
        linear_op(backend, op);
    else if (op->bank.index == 0)
        (op->bank.kind == BANK_EXPERTS ? run_experts : run_heads)(cpu_of(backend), op);
}
