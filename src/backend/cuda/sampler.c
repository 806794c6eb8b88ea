/* Launches the sampler's kernels. */
#include "backend/cuda/sampler.h"

/* The order of a row's sums depends on this, so it follows from the model's vocabulary alone. */
static int threads_for(int vocab_size)
{
    int threads = WARP;
    while (threads < SAMPLER_THREADS && threads / WARP * 2 * LOGITS_RUN < vocab_size)
        threads *= 2;
    return threads;
}

void cuda_sampler_run(struct gpu *gpu, const struct sampler_args *args)
{
    const int runs = DIVIDE_UP(args->seating.seats ? args->stride : args->vocab_size, LOGITS_RUN);
    gpu_launch(gpu, (struct launch){
                        .kernel = "sampler_survey",
                        .args = args,
                        .blocks = {DIVIDE_UP(runs, SURVEY_THREADS / WARP), args->rows},
                        .threads = SURVEY_THREADS,
                    });
    gpu_launch(gpu, (struct launch){
                        .kernel = "sampler_draw",
                        .args = args,
                        .blocks = {args->rows},
                        .threads = threads_for(args->vocab_size),
                        .shared_bytes = sizeof(struct sampler_shared) + 3 * sizeof(float) * runs,
                    });
}
