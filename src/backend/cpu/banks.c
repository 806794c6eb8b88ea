/* Runs a bank: each of its linears on its own rows or its own head. */
#include "backend/cpu/linear.h"

static int head_size_of(const struct cpu *cpu, int value)
{
    return cpu->base.plan->values.items[value].axis.size;
}

static bool has_ragged_heads(const struct cpu *cpu, const struct op *op)
{
    return op->bank.kind == BANK_HEADS && head_size_of(cpu, op->outputs[0]) % PANEL != 0;
}

void banks_lay_out(struct cpu *cpu, struct region *region)
{
    const struct plan *plan = cpu->base.plan;
    size_t widest = 0;
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        const struct op *op = &plan->ops.items[i];
        if (has_ragged_heads(cpu, op))
            widest = MAX_OF(widest, ROUND_UP((size_t)head_size_of(cpu, op->outputs[0]), PANEL));
    }
    cpu->head_outputs = region_take(region, cpu_linear_rows(cpu), widest * sizeof(float));
}

/* The part of a value that belongs to one op of a bank. */
static struct rows part_of(const struct cpu *cpu, const struct op *bank, int value, int index)
{
    struct rows rows = cpu_rows(cpu, value);
    if (bank->bank.kind == BANK_HEADS) {
        rows.width = head_size_of(cpu, value);
        rows.data += (size_t)index * rows.width;
        return rows;
    }
    const int32_t *first = &cpu->dispatch.first_rows[index];
    rows.data = row_at(rows, *first);
    rows.count = first[1] - first[0];
    rows.adapters = rows.adapters ? rows.adapters + *first : NULL;
    return rows;
}

static struct linear_job job_of(const struct cpu *cpu, const struct op *bank, int index)
{
    struct linear_job job = {&cpu_weights(cpu, bank + index)->matrix,
                             part_of(cpu, bank, bank->inputs[0], index)};
    for (int i = 0; i < MAX_OP_VALUES && bank->outputs[i]; i++)
        job.outputs[i] = part_of(cpu, bank, bank->outputs[i], index);
    return job;
}

/* Of an expert that no token chose, not even the op is read. */
static void run_together(struct cpu *cpu, const struct op *bank)
{
    activation_kernel *activation = cpu_activation(cpu, bank->activation);
    const int32_t *first_rows = cpu->dispatch.first_rows;
    struct linear_job jobs[MAX_LINEAR_JOBS];
    int count = 0;
    for (int i = 0; i < bank->bank.count; i++) {
        if (bank->bank.kind == BANK_HEADS || first_rows[i] < first_rows[i + 1])
            jobs[count++] = job_of(cpu, bank, i);
        if (count == MAX_LINEAR_JOBS || i + 1 == bank->bank.count) {
            linear_run_all(cpu, jobs, count, activation);
            count = 0;
        }
    }
}

/* A linear writes whole panels, so a head that ends within one is made elsewhere and copied. */
static void run_ragged_heads(struct cpu *cpu, const struct op *bank)
{
    for (int head = 0; head < bank->bank.count; head++) {
        const struct linear_job job = job_of(cpu, bank, head);
        const struct rows out = job.outputs[0];
        const struct rows padded = {cpu->head_outputs, out.count, out.width,
                                    ROUND_UP(out.width, PANEL)};
        linear_run(cpu, job.matrix, job.input, &padded, NULL);
        for (int row = 0; row < out.count; row++)
            memcpy(row_at(out, row), row_at(padded, row), out.width * sizeof(float));
    }
}

void banks_op(struct backend *backend, const struct op *op)
{
    struct cpu *cpu = cpu_of(backend);
    if (op->bank.kind == BANK_NONE)
        linear_op(backend, op);
    else if (has_ragged_heads(cpu, op))
        run_ragged_heads(cpu, op);
    else
        run_together(cpu, op);
}
