/* Prints how long a layer's rotary ops and attention take on the GPU. There are so many layers that
 * none finds its keys in the L2 cache. */
#include <stdio.h>

#include "attention_reference.h"
#include "base/clock.h"

enum {
    MOST_STREAMS = 256,
    REPEATS = 5,
};

struct trial {
    const char *name;
    struct rig_model model;
    int streams, past, tokens; /* the last two of each */
};

#define LLAMA                                                                                      \
    "Llama 8B",                                                                                    \
    {                                                                                              \
        DTYPE_BF16, false, 32, 8, 128, .turned = 128                                               \
    }
#define LLAMA_FP8                                                                                  \
    "Llama 8B, FP8",                                                                               \
    {                                                                                              \
        DTYPE_BF16, true, 32, 8, 128, .turned = 128                                                \
    }
#define GEMMA                                                                                      \
    "Gemma 9B",                                                                                    \
    {                                                                                              \
        DTYPE_BF16, false, 16, 8, 256, {.cap = 50}, .turned = 256                                  \
    }
#define DEEPSEEK                                                                                   \
    "DeepSeek Lite",                                                                               \
    {                                                                                              \
        DTYPE_BF16, false, 16, 1, 576,                                                             \
        {                                                                                          \
            .latent = 512                                                                          \
        }                                                                                          \
    }
#define BERT(name, type)                                                                           \
    name,                                                                                          \
    {                                                                                              \
        type, false, 12, 12, 64,                                                                   \
        {                                                                                          \
            .bidirectional = true                                                                  \
        }                                                                                          \
    }

/* clang-format off */
static const struct trial trials[] = {
    {LLAMA, 1, 100, 1},       {LLAMA, 1, 500, 1},        {LLAMA, 1, 2000, 1},
    {LLAMA, 1, 32000, 1},     {LLAMA, 8, 1000, 1},       {LLAMA, 64, 250, 1},
    {LLAMA, 64, 1000, 1},     {LLAMA, 64, 4000, 1},      {LLAMA, 256, 1000, 1},
    {LLAMA, 1, 4000, 30},     {LLAMA, 1, 0, 512},        {LLAMA, 1, 0, 2048},
    {LLAMA, 1, 0, 8192},      {LLAMA, 16, 0, 128}, {LLAMA, 16, 2000, 1}, {LLAMA, 32, 2000, 1},
    {LLAMA_FP8, 1, 2000, 1},  {LLAMA_FP8, 64, 1000, 1},  {LLAMA_FP8, 1, 0, 2048},
    {GEMMA, 1, 2000, 1},      {GEMMA, 64, 1000, 1},      {GEMMA, 1, 0, 2048},
    {DEEPSEEK, 1, 2000, 1},   {DEEPSEEK, 64, 1000, 1},   {DEEPSEEK, 1, 0, 2048},
    {BERT("BERT", DTYPE_F16), 16, 0, 512},               {BERT("BERT, float32", DTYPE_F32), 16, 0, 512},
};
/* clang-format on */

static void set_step(struct rig *rig, const struct trial *trial)
{
    struct rig_chunk chunks[MOST_STREAMS];
    for (int i = 0; i < trial->streams; i++)
        chunks[i] = (struct rig_chunk){i, trial->past, trial->tokens};
    rig_set_step(rig, chunks, trial->streams);
}

/* The first step fills the inputs, and captures the graph if there is one. */
static double seconds_a_layer(struct gpu *gpu, const struct trial *trial, int layers)
{
    struct rig_model model = trial->model;
    model.layers = layers;
    const int rows = trial->streams * trial->tokens;
    const struct step_limits limits = {MAX_OF(rows, 2048), trial->streams, .block_size = 16,
                                       .sequence_length = trial->past + trial->tokens};
    struct rig *rig = rig_create(gpu, &model, limits, (struct backend_options){0});
    rig->cuda.value_types[RIG_OUT] = model.dtype;
    struct sequence inputs = sequence_draw(&model, MIN_OF(rows, 512), 1);
    set_step(rig, trial);
    rig_begin(rig);
    for (int row = 0; row < rows; row += inputs.tokens) {
        const struct columns some = {row, MIN_OF(inputs.tokens, rows - row)};
        for (int value = RIG_ANGLES; value < RIG_OUT; value++)
            rig_write(rig, value, some, inputs.rows[value]);
    }
    rig_run(rig);

    struct gpu_event *start = gpu_event_create(gpu), *end = gpu_event_create(gpu);
    rig_begin(rig);
    rig_run(rig);
    gpu_record(gpu, start);
    for (int i = 0; i < REPEATS; i++)
        rig_run(rig);
    gpu_record(gpu, end);
    const double seconds = gpu_seconds_between(gpu, start, end) / REPEATS / layers;
    gpu_event_free(gpu, start);
    gpu_event_free(gpu, end);
    sequence_free(&inputs);
    rig_free(rig);
    return seconds;
}

static void report(struct gpu *gpu, const struct trial *trial)
{
    const struct rig_model *model = &trial->model;
    const int latent = model->attention.latent;
    const double keys = trial->past + trial->tokens;
    const double bytes = keys * trial->streams * model->kv_heads * model->size * (latent ? 1 : 2) *
                         (double)(model->fp8 ? 1 : dtype_size(model->dtype));
    const double seen = model->attention.bidirectional ? keys : keys - (trial->tokens - 1) / 2.0;
    const double operations = 2 * seen * trial->streams * trial->tokens * model->heads *
                              (model->size + (latent ? latent : model->size));

    const int layers = trial->tokens > 100 ? 4 : (int)MIN_OF(MAX_OF(5e8 / bytes, 2), 128);
    const double seconds = seconds_a_layer(gpu, trial, layers);
    printf("%-14s %3d x %5d tokens after %5d: %8.1f us %6.2f TB/s %6.1f TFLOP/s\n", trial->name,
           trial->streams, trial->tokens, trial->past, seconds * 1e6, bytes / seconds / 1e12,
           operations / seconds / 1e12);
    fflush(stdout);
}

/* A prompt's tiles, in pieces as large as those of a transfer. */
static void report_tiles(struct gpu *gpu)
{
    enum {
        TOKENS = 4096,
        PIECE = 32,
    };
    struct rig_model model = trials->model;
    model.layers = 4;
    const struct step_limits limits = {1, 1, .sequence_length = TOKENS, .block_size = TILE_TOKENS};
    struct rig *rig = rig_create(gpu, &model, limits, (struct backend_options){0});
    const int count = TOKENS / TILE_TOKENS * model.kv_heads * model.layers;
    const size_t tile_bytes = cuda_cache_tile_bytes(&rig->cuda.base, 0);
    char *bytes = memory_alloc(PIECE, tile_bytes);
    for (int writes = 0; writes < 2; writes++) {
        const double start = clock_seconds();
        for (int first = 0; first < count; first += PIECE) {
            struct cache_tile tiles[PIECE];
            for (int i = 0; i < PIECE; i++)
                tiles[i] =
                    (struct cache_tile){.block = first / PIECE, .head = i, .tokens = TILE_TOKENS};
            if (writes)
                cuda_cache_write_tiles(&rig->cuda.base, tiles, PIECE, bytes);
            else
                cuda_cache_read_tiles(&rig->cuda.base, tiles, PIECE, bytes);
        }
        printf("%s tiles: %.2f GB/s\n", writes ? "writing" : "reading",
               (double)(count * tile_bytes) / (clock_seconds() - start) / 1e9);
    }
    free(bytes);
    rig_free(rig);
}

int main(void)
{
    struct error error = {0};
    struct gpu *gpu = gpu_open(0, &error);
    for (size_t i = 0; gpu && i < COUNT_OF(trials) && gpu_check(gpu, &error); i++)
        report(gpu, &trials[i]);
    if (gpu) {
        report_tiles(gpu);
        gpu_close(gpu);
    }
    if (error.kind)
        fprintf(stderr, "%s\n", error.message);
    return error.kind != 0;
}
