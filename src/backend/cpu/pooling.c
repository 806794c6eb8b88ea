/* Pools each sequence's rows into one. The running totals belong to the sequence's slot and take
 * its tokens one by one, so it makes no difference how steps cut it. */
#include <math.h>

#include "backend/cpu/state.h"

struct pooling {
    const struct cpu *cpu;
    struct rows x, out;
};

void pooling_lay_out(struct cpu *cpu, struct region *region)
{
    const struct plan *plan = cpu->base.plan;
    const struct op *op = plan_find_op(plan, OP_POOL);
    if (op)
        cpu->pooled = region_take(region, cpu->limits.sequences,
                                  plan->values.items[op->outputs[0]].width * sizeof(float));
}

/* `index` is the token's within its sequence. */
static void take_token(float *restrict total, const float *restrict x, int width,
                       enum pooling_mode mode, int index)
{
    const float weight = mode == POOL_WEIGHTED_MEAN ? (float)(index + 1) : 1;
    for (int i = 0; mode == POOL_MAX && i < width; i++)
        total[i] = x[i] > total[i] || isnan(x[i]) ? x[i] : total[i];
    for (int i = 0; mode != POOL_MAX && i < width; i++)
        total[i] += x[i] * weight;
}

/* Of the tokens [first, end). */
static float divisor(enum pooling_mode mode, int first, int end)
{
    const double count = end - first;
    if (mode == POOL_WEIGHTED_MEAN)
        return (float)(count * (first + 1 + end) / 2);
    return mode == POOL_ROOT_MEAN ? sqrtf((float)count) : mode == POOL_MEAN ? (float)count : 1;
}

static void pool_chunk(void *context, int task, int thread)
{
    const struct pooling *pooling = context;
    const struct pooler *pooler = &pooling->cpu->base.plan->pooler;
    const struct step_chunk *chunk = &step_chunks(pooling->cpu->step)[task / pooler->mode_count];
    const enum pooling_mode mode = pooler->modes[task % pooler->mode_count];
    const int width = pooling->x.width;
    const int column = task % pooler->mode_count * width;
    float *total = pooling->cpu->pooled + (size_t)chunk->slot * pooling->out.width + column;

    const int end = chunk->past + chunk->token_count;
    for (int index = MAX_OF(chunk->past, chunk->unpooled); index < end; index++) {
        if (mode == POOL_FIRST && index > chunk->unpooled)
            break;
        const bool restarts = index == chunk->unpooled || mode == POOL_LAST;
        for (int i = 0; restarts && i < width; i++)
            total[i] = mode == POOL_MAX ? -INFINITY : 0;
        take_token(total, row_at(pooling->x, chunk->first_token + index - chunk->past), width, mode,
                   index);
    }

    if (chunk->output_count == 0)
        return;
    float *out = row_at(pooling->out, chunk->first_output) + column;
    const float count = divisor(mode, chunk->unpooled, end);
    for (int i = 0; i < width; i++)
        out[i] = total[i] / count;
}

void pooling_op(struct backend *backend, const struct op *op)
{
    const struct cpu *cpu = cpu_of(backend);
    struct pooling pooling = {cpu, cpu_rows(cpu, op->inputs[0]), cpu_rows(cpu, op->outputs[0])};
    pool_run(cpu->pool, cpu->step->chunk_count * backend->plan->pooler.mode_count, pool_chunk,
             &pooling);
}
