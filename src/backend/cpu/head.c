/* Runs the head on a few rows at a time, and samples from their logits. */
#include "backend/cpu/sampler.h"
#include "backend/cpu/state.h"

struct head_tile {
    const struct cpu *cpu;
    struct rows logits;
    const struct step_output *outputs;
    struct scored_token *results;
};

static size_t padded_vocabulary(const struct cpu *cpu)
{
    return (size_t)cpu->head.panels * PANEL;
}

void head_lay_out(struct cpu *cpu, struct region *region)
{
    size_t row_bytes = padded_vocabulary(cpu) * sizeof(float);
    cpu->logits = region_take(region, HEAD_ROWS, row_bytes);
    cpu->sampler_scratch =
        region_take(region, SAMPLER_SCRATCH_ROWS * pool_threads(cpu->pool), row_bytes);
}

static void finish_logits(const struct cpu *cpu, float *logits)
{
    const struct plan *plan = cpu->base.plan;
    if (plan->logit_scale != 1)
        cpu->kernels->scale(logits, plan->logit_scale, (int)padded_vocabulary(cpu));
    if (plan->logit_cap > 0)
        cpu->kernels->soft_cap(logits, plan->logit_cap, (int)padded_vocabulary(cpu));
}

static void sample_row(void *context, int row, int thread)
{
    const struct head_tile *tile = context;
    finish_logits(tile->cpu, row_at(tile->logits, row));
    struct sampler sampler = {
        .logits = row_at(tile->logits, row),
        .count = tile->logits.width,
        .scratch = tile->cpu->sampler_scratch + tile->logits.stride * SAMPLER_SCRATCH_ROWS * thread,
        .kernels = tile->cpu->kernels,
        .edits = step_edits(tile->cpu->step),
    };
    sampler_run(sampler, &tile->outputs[row], &tile->results[row]);
}

void head_sample(struct backend *backend, struct scored_token *results)
{
    struct cpu *cpu = cpu_of(backend);
    const struct step *step = cpu->step;
    const struct step_output *outputs = step_outputs(step);
    struct rows hidden = cpu_rows(cpu, backend->plan->head_input);

    for (int done = 0; done < hidden.count; done += HEAD_ROWS) {
        int count = MIN_OF(hidden.count - done, HEAD_ROWS);
        struct rows input = {row_at(hidden, done), count, hidden.width, hidden.stride};
        struct rows logits = {cpu->logits, count, backend->plan->head.columns,
                              padded_vocabulary(cpu)};
        linear_run(cpu, &cpu->head, input, &logits, NULL);
        pool_run(cpu->pool, count, sample_row,
                 &(struct head_tile){cpu, logits, outputs + done, results + done});
    }

    for (int i = 0; i < step->output_count; i++) {
        const struct step_chunk *chunk =
            &step_chunks(step)[step_tokens(step)[outputs[i].row].chunk];
        cpu->last_drawn[chunk->slot] = results[i].token;
    }
}
