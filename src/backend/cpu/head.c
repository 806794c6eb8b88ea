/* Runs the head on a few rows at a time, and samples from their logits. */
#include <math.h>

#include "backend/cpu/delta.h"
#include "backend/cpu/profile.h"
#include "backend/cpu/sampler.h"

struct head_tile {
    const struct cpu *cpu;
    struct rows logits;
    const struct step_output *outputs;
    struct scored_token *results;
};

void head_lay_out(struct cpu *cpu, struct region *region)
{
    cpu->logits_stride = (size_t)ROUND_UP(cpu->base.plan->vocab_size, PANEL) +
                         (cpu->limits.adapters > 0 ? MAX_ADDED_TOKENS : 0);
    size_t row_bytes = cpu->logits_stride * sizeof(float);
    cpu->logits = region_take(region, HEAD_ROWS, row_bytes);
    cpu->sampler_scratch =
        region_take(region, SAMPLER_SCRATCH_ROWS * pool_threads(cpu->pool), row_bytes);
}

/* Unit rows scale their logits, since weights that were scaled would have to be rounded again. The
 * floor is that of torch's `normalize`. `row` is scratch memory. */
static float gain_of(const struct cpu *cpu, const struct delta *delta, int token, float *row)
{
    lookup_row(&cpu->head, delta, token, row);
    double squares = 0;
    for (int i = 0; i < cpu->head.inputs; i++)
        squares += (double)row[i] * row[i];
    return (float)(1 / fmax(sqrt(squares), 1e-12));
}

static void measure_panel(void *context, int panel, int thread)
{
    (void)thread;
    const struct cpu *cpu = context;
    float *row = memory_alloc(cpu->head.chunks, CELL * sizeof *row);
    for (int token = panel * PANEL; token < (panel + 1) * PANEL; token++)
        cpu->head_gains[token] = gain_of(cpu, NULL, token, row);
    free(row);
}

void head_measure(struct cpu *cpu)
{
    pool_run(cpu->pool, cpu->head.panels, measure_panel, cpu);
}

void head_measure_adapted(const struct cpu *cpu, const struct delta *delta, float *gains)
{
    const int shared = MIN_OF(delta->columns, cpu->base.plan->head.columns);
    memcpy(gains, cpu->head_gains, shared * sizeof *gains);
    float *row = memory_alloc(cpu->head.chunks, CELL * sizeof *row);
    for (int i = 0; i < delta->replaced.count; i++) {
        const int token = delta->replaced_columns[i];
        gains[token] = gain_of(cpu, delta, token, row);
    }
    free(row);
}

/* Those of this rank's tokens. */
static void finish_logits(void *context, int row, int thread)
{
    const struct head_tile *tile = context;
    const struct cpu *cpu = tile->cpu;
    const struct plan *plan = cpu->base.plan;
    const struct backend_adapter *adapter = adapter_of(cpu, tile->logits, row);
    const int count = tokens_of_row(cpu, tile->logits, row, plan->share.rank).count;
    float *logits = row_at(tile->logits, row);
    const float *gains = adapter && adapter->head_gains ? adapter->head_gains : cpu->head_gains;
    for (int i = 0; gains && i < count; i++)
        logits[i] *= gains[i];
    if (plan->logit_scale != 1)
        cpu->kernels->scale(logits, plan->logit_scale, ROUND_UP(count, CELL));
    if (plan->logit_cap > 0)
        cpu->kernels->soft_cap(logits, plan->logit_cap, ROUND_UP(count, CELL));
}

static void sample_row(void *context, int row, int thread)
{
    const struct head_tile *tile = context;
    struct sampler sampler = {
        .logits = row_at(tile->logits, row),
        .count = vocab_of_row(tile->cpu, tile->logits, row),
        .scratch = tile->cpu->sampler_scratch + tile->logits.stride * SAMPLER_SCRATCH_ROWS * thread,
        .kernels = tile->cpu->kernels,
        .edits = step_edits(tile->cpu->step),
    };
    sampler_run(sampler, &tile->outputs[row], &tile->results[row]);
}

void head_sample(struct backend *backend, const struct step *step, struct scored_token *results)
{
    struct cpu *cpu = cpu_of(backend);
    cpu->step = step;
    const struct step_output *outputs = step_outputs(step);
    struct rows hidden = cpu_rows(cpu, backend->plan->result);

    for (int done = 0; done < hidden.count; done += HEAD_ROWS) {
        int count = MIN_OF(hidden.count - done, HEAD_ROWS);
        const int32_t *adapters = hidden.adapters ? hidden.adapters + done : NULL;
        struct rows input = {row_at(hidden, done), count, hidden.width, hidden.stride, adapters};
        struct rows logits = {cpu->logits, count, backend->plan->head.columns, cpu->logits_stride,
                              adapters};
        linear_run(cpu, &cpu->head, input, &logits, NULL);
        profile_head(cpu, count);

        struct head_tile tile = {cpu, logits, outputs + done, results + done};
        pool_run(cpu->pool, count, finish_logits, &tile);
        if (backend->plan->vocab_shares)
            exchange_logits(cpu, logits);
        if (backend->plan->share.rank == 0)
            pool_run(cpu->pool, count, sample_row, &tile);
        profile_sampler(cpu);
    }

    for (int i = 0; i < step->output_count; i++) {
        const struct step_chunk *chunk =
            &step_chunks(step)[step_tokens(step)[outputs[i].row].chunk];
        cpu->last_drawn[chunk->slot] = results[i].token;
    }
}
