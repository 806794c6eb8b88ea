/* Chooses how decoding fetches its weights. Zen 3 reads a tenth faster from several pages at once,
 * and Zen 5 a fifth faster in order, so a few milliseconds go to trying both. No bit depends on
 * the choice. */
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

static double seconds_of_run(struct race *race, bool across_pages)
{
    struct cpu *cpu = race->cpu;
    cpu->fetches_across_pages = across_pages;
    race->matrix.cells = cpu->cells.start + race->runs++ % race->stretches * race->stretch_bytes;
    const double start = clock_seconds();
    linear_run(cpu, &race->matrix, race->input, &race->output, NULL);
    return clock_seconds() - start;
}

void streaming_choose(struct cpu *cpu)
{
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

    int wins = 0;
    for (int i = 0; i < RACES; i++) {
        const double in_order = seconds_of_run(&race, false);
        wins += seconds_of_run(&race, true) < in_order;
    }
    cpu->fetches_across_pages = wins > RACES / 2;
    free(race.input.data);
    free(race.output.data);
}
