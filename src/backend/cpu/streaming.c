/* Chooses how decoding fetches its weights. Zen 3 reads a tenth faster from several pages at once,
 * and Zen 5 a fifth faster in order and straight into the first-level cache, which on other cores
 * has room for few misses. So a few milliseconds go to trying each. No bit depends on the choice.
 */
#include "backend/cpu/state.h"
#include "base/clock.h"

enum {
    RACES = 25,
    THREAD_BYTES = 1 << 20,  /* that each thread reads in one run */
    CACHED_BYTES = 64 << 20, /* fewer weights may well stay in a cache */
};

/* The model's own kernel takes one row through a stretch of the weights, as if it were one matrix.
 * Each run has another stretch, so that it finds none in a cache. */
struct race {
    struct cpu *cpu;
    struct matrix matrix;
    struct rows input, output;
    size_t stretch_bytes, stretches, runs;
};

static double seconds_of_run(struct race *race, enum streaming way)
{
    struct cpu *cpu = race->cpu;
    cpu->streams = way;
    race->matrix.cells = cpu->cells.start + race->runs++ % race->stretches * race->stretch_bytes;
    const double start = clock_seconds();
    linear_run(cpu, &race->matrix, race->input, &race->output, NULL);
    return clock_seconds() - start;
}

static enum streaming faster_of(struct race *race, enum streaming holder, enum streaming challenger)
{
    const double margin = 1.02; /* while memory itself is the limit, all ways are level */
    int wins = 0;
    for (int i = 0; i < RACES; i++) {
        const double to_beat = seconds_of_run(race, holder);
        wins += margin * seconds_of_run(race, challenger) < to_beat;
    }
    return wins > RACES / 2 ? challenger : holder;
}

void streaming_choose(struct cpu *cpu)
{
    cpu->streams = STREAM_TO_L1;
    const struct op *linear = plan_find_op(cpu->base.plan, OP_LINEAR);
    if (!linear || cpu->cells.size < CACHED_BYTES)
        return;

    const struct matrix *model = &cpu_weights(cpu, linear)->matrix;
    const size_t panel_bytes = matrix_panel_bytes(model);
    const int panels = pool_threads(cpu->pool) * (int)DIVIDE_UP(THREAD_BYTES, panel_bytes);
    struct race race = {
        cpu,
        {model->format, .inputs = model->inputs, .chunks = model->chunks, .panels = panels,
         .parts = 1, .integers = model->integers},
        .stretch_bytes = panels * panel_bytes,
        .stretches = cpu->cells.size / (panels * panel_bytes),
    };
    if (race.stretches < 2)
        return;
    race.input = (struct rows){memory_alloc(model->inputs, sizeof(float)), 1};
    race.output = (struct rows){memory_alloc(panels, PANEL * sizeof(float)), 1};

    cpu->streams =
        faster_of(&race, faster_of(&race, STREAM_TO_L1, STREAM_TO_L2), STREAM_ACROSS_PAGES);
    free(race.input.data);
    free(race.output.data);
}
