/* The ops that move values between ranks. Shares of rows are packed side by side for the journey.
 */
#include "backend/cpu/delta.h"

enum {
    TASK_FLOATS = 16384
};

struct copying {
    const struct cpu *cpu;
    struct rows own, whole;
    const struct columns *shares;
    int task_rows;
};

static size_t shared_width(const struct plan *plan, const struct columns *shares)
{
    size_t width = 0;
    for (int rank = 0; shares && rank < plan->share.ranks; rank++)
        width += shares[rank].count;
    return width;
}

void exchange_lay_out(struct cpu *cpu, struct region *region)
{
    const struct plan *plan = cpu->base.plan;
    size_t floats = HEAD_ROWS * cpu->logits_stride;
    for (size_t i = 0; i < plan->values.count; i++) {
        const struct plan_value *value = &plan->values.items[i];
        const size_t rows = (size_t)cpu->limits.tokens * MAX_OF(value->top_k, 1);
        floats = MAX_OF(floats, rows * shared_width(plan, value->shares));
    }
    cpu->staged_counts = region_take(region, plan->share.ranks, sizeof(int));
    cpu->staged_at = region_take(region, plan->share.ranks, sizeof(int));
    cpu->staging = region_take(region, floats, sizeof(float));
}

/* Once the counts are set. */
static struct gather arrange(const struct cpu *cpu)
{
    for (int rank = 0, at = 0; rank < cpu->base.plan->share.ranks; at += cpu->staged_counts[rank++])
        cpu->staged_at[rank] = at;
    return (struct gather){cpu->staging, cpu->staged_counts, cpu->staged_at};
}

static float *staged_row(const struct copying *c, int rank, int row)
{
    return c->cpu->staging + c->cpu->staged_at[rank] + (size_t)row * c->shares[rank].count;
}

static void pack_rows(void *context, int task, int thread)
{
    const struct copying *c = context;
    for (int row = task * c->task_rows; row < MIN_OF((task + 1) * c->task_rows, c->own.count);
         row++)
        memcpy(staged_row(c, c->cpu->base.plan->share.rank, row), row_at(c->own, row),
               c->own.width * sizeof(float));
}

static void unpack_rows(void *context, int task, int thread)
{
    const struct copying *c = context;
    const int end = MIN_OF((task + 1) * c->task_rows, c->own.count);
    for (int row = task * c->task_rows; row < end; row++) {
        for (int rank = 0; rank < c->cpu->base.plan->share.ranks; rank++)
            memcpy(row_at(c->whole, row) + c->shares[rank].first, staged_row(c, rank, row),
                   c->shares[rank].count * sizeof(float));
    }
}

static void gather(const struct cpu *cpu, const struct op *op)
{
    const struct plan *plan = cpu->base.plan;
    struct copying c = {cpu, cpu_rows(cpu, op->inputs[0]), cpu_rows(cpu, op->outputs[0]),
                        plan->values.items[op->inputs[0]].shares};
    c.task_rows = DIVIDE_UP(TASK_FLOATS, c.whole.width);
    for (int rank = 0; rank < plan->share.ranks; rank++)
        cpu->staged_counts[rank] = c.own.count * c.shares[rank].count;

    const struct gather staged = arrange(cpu);
    const int tasks = DIVIDE_UP(c.own.count, c.task_rows);
    pool_run(cpu->pool, tasks, pack_rows, &c);
    cpu->peers->gather(cpu->peers, staged);
    pool_run(cpu->pool, tasks, unpack_rows, &c);
}

static void slice(const struct cpu *cpu, const struct op *op)
{
    const struct plan *plan = cpu->base.plan;
    const struct rows whole = cpu_rows(cpu, op->inputs[0]), own = cpu_rows(cpu, op->outputs[0]);
    const int first = plan->values.items[op->outputs[0]].shares[plan->share.rank].first;
    for (int row = 0; row < own.count; row++)
        memcpy(row_at(own, row), row_at(whole, row) + first, own.width * sizeof(float));
}

void exchange_op(struct backend *backend, const struct op *op)
{
    const struct cpu *cpu = cpu_of(backend);
    const struct rows rows = cpu_rows(cpu, op->kind == OP_SEND ? op->inputs[0] : op->outputs[0]);
    const int floats = (int)(rows.count * rows.stride);
    if (rows.count == 0)
        return;

    if (op->kind == OP_GATHER) {
        gather(cpu, op);
    } else if (op->kind == OP_SLICE) {
        slice(cpu, op);
    } else if (op->kind == OP_COMBINE) {
        memcpy(rows.data, cpu_rows(cpu, op->inputs[0]).data, floats * sizeof(float));
        cpu->peers->combine(cpu->peers, rows.data, floats);
    } else if (op->kind == OP_SEND) {
        cpu->peers->send(cpu->peers, rows.data, floats);
    } else {
        cpu->peers->receive(cpu->peers, rows.data, floats);
    }
}

/* The first rank's own logits are in place already. */
void exchange_logits(const struct cpu *cpu, struct rows logits)
{
    const struct share share = cpu->base.plan->share;
    for (int rank = 0; rank < share.ranks; rank++) {
        cpu->staged_counts[rank] = 0;
        for (int row = 0; rank > 0 && row < logits.count; row++)
            cpu->staged_counts[rank] += tokens_of_row(cpu, logits, row, rank).count;
    }
    struct gather staged = arrange(cpu);
    staged.to_first = true;

    float *next = cpu->staging + cpu->staged_at[share.rank];
    for (int row = 0; share.rank > 0 && row < logits.count; row++) {
        const int count = tokens_of_row(cpu, logits, row, share.rank).count;
        memcpy(next, row_at(logits, row), count * sizeof *next);
        next += count;
    }
    cpu->peers->gather(cpu->peers, staged);

    for (int rank = 1; share.rank == 0 && rank < share.ranks; rank++) {
        for (int row = 0; row < logits.count; row++) {
            const struct columns tokens = tokens_of_row(cpu, logits, row, rank);
            memcpy(row_at(logits, row) + tokens.first, next, tokens.count * sizeof *next);
            next += tokens.count;
        }
    }
}
