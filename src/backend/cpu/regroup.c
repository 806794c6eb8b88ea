/* The op that makes a row of several neighbours, for convolutions and for merging. */
#include "backend/cpu/state.h"

struct regroup {
    const struct cpu *cpu;
    const struct op *op;
    struct rows x, out;
    int first_row;
};

static struct columns rows_of(const struct regroup *r, const struct step_chunk *chunk, int value)
{
    return step_chunk_rows(chunk, r->cpu->base.plan->values.items[value].rows);
}

static void regroup_row(void *context, int task, int thread)
{
    const struct regroup *r = context;
    const struct regrouping *how = &r->op->regrouping;
    const int row = r->first_row + task, width = r->x.width;
    const struct step_chunk *chunk = step_chunks(r->cpu->step);
    struct columns made = rows_of(r, chunk, r->op->outputs[0]);
    while (row >= made.first + made.count)
        made = rows_of(r, ++chunk, r->op->outputs[0]);
    const struct columns old = rows_of(r, chunk, r->op->inputs[0]);

    float *out = memset(row_at(r->out, row), 0, r->out.width * sizeof *out);
    for (int i = 0; i < how->count; i++) {
        const int index = how->first + (row - made.first) * how->step + i;
        if (index < 0 || index >= old.count)
            continue;
        const float *x = row_at(r->x, old.first + index);
        if (how->way == REGROUP_JOIN)
            memcpy(out + i * width, x, width * sizeof *x);
        for (int j = 0; how->way == REGROUP_INTERLEAVE && j < width; j++)
            out[j * how->count + i] = x[j];
        for (int j = 0; how->way == REGROUP_AVERAGE && j < width; j++)
            out[j] += x[j] / (float)how->count;
    }
}

void regroup_op(struct backend *backend, const struct op *op)
{
    const struct cpu *cpu = cpu_of(backend);
    struct regroup r = {cpu, op, cpu_rows(cpu, op->inputs[0]), cpu_rows(cpu, op->outputs[0])};
    const struct columns focus = cpu_focus(cpu, r.out);
    r.first_row = focus.first;
    pool_run(cpu->pool, focus.count, regroup_row, &r);
}
