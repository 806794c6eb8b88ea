/* Prints how long the GPU's sampler takes on Llama 3's vocabulary. */
#include <math.h>
#include <stdio.h>

#include "backend/cuda/sampler.h"
#include "base/random.h"

enum {
    VOCAB = 128256,
    ROWS = 64,
    REPEATS = 50,
};

static const struct {
    const char *name;
    int logprobs;
    struct sampling sampling;
} settings[] = {
    {"greedy", NO_LOGPROBS, {0, 1}},
    {"temperature", NO_LOGPROBS, {1, 1}},
    {"top_p 0.9", NO_LOGPROBS, {1, 0.9f}},
    {"top_k 50", NO_LOGPROBS, {1, 1, 50}},
    {"top_k 50, top_p 0.9", NO_LOGPROBS, {1, 0.9f, 50}},
    {"top_k 2000", NO_LOGPROBS, {1, 1, 2000}},
    {"greedy, 20 logprobs", 20, {0, 1}},
};

struct tables {
    struct step_output outputs[ROWS];
    struct step_token token;
    struct step_chunk chunk;
};

static void upload_logits(struct gpu *gpu, float *to)
{
    struct random random = {1};
    float *logits = memory_alloc(ROWS, VOCAB * sizeof(float));
    for (int i = 0; i < ROWS * VOCAB; i++) {
        const double radius = sqrt(-2 * log(1 - random_unit(&random)));
        logits[i] = (float)(2 * radius * cos(2 * M_PI * random_unit(&random)));
    }
    gpu_copy(gpu, to, logits, sizeof(float) * ROWS * VOCAB);
    free(logits);
}

static double microseconds_of(struct gpu *gpu, const struct sampler_args *args)
{
    struct gpu_event *start = gpu_event_create(gpu), *end = gpu_event_create(gpu);
    cuda_sampler_run(gpu, args);
    gpu_record(gpu, start);
    for (int i = 0; i < REPEATS; i++)
        cuda_sampler_run(gpu, args);
    gpu_record(gpu, end);
    const double seconds = gpu_seconds_between(gpu, start, end);
    gpu_event_free(gpu, start);
    gpu_event_free(gpu, end);
    return seconds / REPEATS * 1e6;
}

static void measure(struct gpu *gpu, struct sampler_args args, struct tables *on_device)
{
    printf("%-24s %8s %8s\n", "microseconds", "1 row", "64 rows");
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct tables tables = {0};
        for (int row = 0; row < ROWS; row++)
            tables.outputs[row] = (struct step_output){0, TOKEN_TO_DRAW, settings[i].logprobs, row,
                                                       settings[i].sampling};
        gpu_copy(gpu, on_device, &tables, sizeof tables);
        args.rows = 1;
        const double alone = microseconds_of(gpu, &args);
        args.rows = ROWS;
        printf("%-24s %8.1f %8.1f\n", settings[i].name, alone, microseconds_of(gpu, &args));
    }
}

static void run(struct gpu *gpu, struct error *error)
{
    const size_t count = (size_t)ROWS * VOCAB;
    float *floats = gpu_alloc(gpu, 3 * count * sizeof(float), "logits", error);
    struct tables *tables = gpu_alloc(gpu, sizeof *tables, "a step", error);
    struct {
        struct scored_token results[ROWS];
        struct token_value tops[ROWS][20];
    } *pinned = gpu_pin(gpu, sizeof *pinned, "results", error);

    if (!error->kind) {
        for (int row = 0; row < ROWS; row++)
            pinned->results[row].top = pinned->tops[row];
        upload_logits(gpu, floats);
        measure(gpu,
                (struct sampler_args){.step = {&tables->token, &tables->chunk, tables->outputs},
                                      .logits = floats,
                                      .spare = floats + count,
                                      .maxima = floats + 2 * count,
                                      .stride = VOCAB,
                                      .vocab_size = VOCAB,
                                      .results = pinned->results},
                tables);
    }
    gpu_free(gpu, floats);
    gpu_free(gpu, tables);
    gpu_unpin(gpu, pinned);
}

int main(void)
{
    struct error error = {0};
    struct gpu *gpu = gpu_open(0, &error);
    if (gpu) {
        run(gpu, &error);
        gpu_check(gpu, &error);
        gpu_close(gpu);
    }
    if (error.kind)
        fprintf(stderr, "%s\n", error.message);
    return error.kind != ERROR_NONE;
}
