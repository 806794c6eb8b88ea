/* Chooses the context length, the size of a step, and each cache group's number of blocks. */
#include "engine/sizing.h"

#include <assert.h>
#include <limits.h>

#include "base/log.h"
#include "engine/paging.h"
#include "engine/towers.h"

enum {
    DEFAULT_SEQUENCES = 128,
    DEFAULT_GPU_SEQUENCES = 256,
    LARGE_GPU_GIB = 32,
    DEFAULT_BLOCK_SIZE = 32,
    BLOCK_SIZE_UNIT = 16,
    MAX_SPARE_BLOCKS = 1 << 22, /* only a toy model's blocks are small enough to reach this */
};

static double mebibytes(size_t bytes)
{
    return (double)bytes / (1 << 20);
}

size_t sizing_cache_bytes(const struct backend *backend, const struct step_limits *limits)
{
    size_t bytes = 0;
    for (int group = 0; group < limits->cache_groups; group++)
        bytes +=
            limits->blocks[group] * backend->table->block_bytes(backend, group, limits->block_size);
    return bytes;
}

/* Sets the limits to just one sequence of `length` tokens, and returns the bytes for that. */
static size_t fit_one_sequence(const struct backend *backend, struct step_limits *limits,
                               int length)
{
    limits->sequence_length = length;
    for (int group = 0; group < limits->cache_groups; group++)
        limits->blocks[group] =
            paging_blocks_needed(limits, backend->plan->cache_groups[group].window, length);
    return sizing_cache_bytes(backend, limits);
}

static int longest_that_fits(const struct backend *backend, struct step_limits limits, size_t bytes)
{
    int fits = 0;
    for (int too_long = limits.sequence_length + 1; too_long - fits > 1;) {
        int middle = fits + (too_long - fits) / 2;
        if (fit_one_sequence(backend, &limits, middle) <= bytes)
            fits = middle;
        else
            too_long = middle;
    }
    return fits;
}

/* sentence-transformers' length is a default, which --max-model-len may exceed. */
static int wanted_length(const struct plan *plan, const struct engine_options *options)
{
    if (options->max_model_len)
        return options->max_model_len;
    return plan->pooler.max_length ? MIN_OF(plan->pooler.max_length, plan->context) : plan->context;
}

/* The host has other uses for its memory. A GPU has only the towers and the adapters. */
static size_t usual_cache_bytes(const struct backend *backend, const struct engine_options *options,
                                size_t spare_memory)
{
    if (!backend->own_memory)
        return spare_memory / 4;
    spare_memory -= towers_wanted_memory(backend, spare_memory);
    return spare_memory - (options->enable_lora ? spare_memory / 8 : 0);
}

static bool size_cache(const struct backend *backend, const struct engine_options *options,
                       size_t spare_memory, struct step_limits *limits, struct error *error)
{
    int wanted = wanted_length(backend->plan, options);
    if (options->lone_sequence_length) {
        fit_one_sequence(backend, limits, MIN_OF(wanted, options->lone_sequence_length));
        return true;
    }

    size_t needed = fit_one_sequence(backend, limits, wanted);
    size_t bytes = options->kv_cache_memory_bytes;
    if (bytes > spare_memory)
        return error_fail(error, ERROR_INVALID,
                          "--kv-cache-memory-bytes is %.0f MiB, but only %.0f MiB of memory are "
                          "free beside the weights",
                          mebibytes(bytes), mebibytes(spare_memory));
    if (bytes == 0)
        bytes = MAX_OF(usual_cache_bytes(backend, options, spare_memory),
                       MIN_OF(needed, spare_memory / 4 * 3));

    const char *flag = backend->own_memory && !options->kv_cache_memory_bytes
                           ? "--gpu-memory-utilization"
                           : "--kv-cache-memory-bytes";
    int length = longest_that_fits(backend, *limits, bytes);
    if (length < wanted && (options->max_model_len || length == 0))
        return error_fail(error, ERROR_INVALID,
                          "a sequence of %d tokens needs %.2f MiB of KV cache, but %.2f MiB hold "
                          "only %d; lower --max-model-len or raise %s",
                          wanted, mebibytes(needed), mebibytes(bytes), length, flag);
    if (length < wanted)
        log_warning("the context is %d tokens instead of the model's %d, which would need %.0f MiB "
                    "of KV cache; see %s",
                    length, wanted, mebibytes(needed), flag);

    /* Every group gets as many blocks more, since short sequences take as many from each. */
    size_t left = bytes - fit_one_sequence(backend, limits, length);
    struct step_limits one_token = *limits;
    size_t block_of_each = fit_one_sequence(backend, &one_token, 1);
    assert(block_of_each > 0);
    size_t spare = left / block_of_each;
    for (int group = 0; group < limits->cache_groups; group++)
        limits->blocks[group] += (int)MIN_OF(spare, MAX_SPARE_BLOCKS);
    return true;
}

/* A message stays under 2 GiB. */
static int most_tokens_between_ranks(const struct plan *plan)
{
    size_t widest = 1;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        const int value = op->kind == OP_SEND ? op->inputs[0] : op->outputs[0];
        if (op->kind == OP_SEND || op->kind == OP_GATHER || op->kind == OP_COMBINE)
            widest = MAX_OF(widest, value_floats_per_token(&plan->values.items[value]));
    }
    return (int)(INT_MAX / sizeof(float) / widest);
}

static int usual_tokens(const struct backend *backend, const struct engine_options *options)
{
    if (!backend->own_memory)
        return MIN_OF(MAX_OF(256 * options->threads, 512), 2048);
    const int tokens = backend->own_memory >> 30 >= LARGE_GPU_GIB ? 8192 : 2048;
    return MIN_OF(tokens, most_tokens_between_ranks(backend->plan));
}

/* On the host, buffers take memory only as they are used. */
static bool take_fixed_memory(struct backend *backend, struct step_limits limits, size_t *memory,
                              struct error *error)
{
    const size_t buffers =
        backend->own_memory ? backend->table->count_buffers(backend, &limits) : 0;
    if (backend->weight_bytes + buffers <= *memory) {
        *memory -= backend->weight_bytes + buffers;
        return true;
    }
    if (!backend->own_memory)
        return error_fail(error, ERROR_TOO_LARGE,
                          "the weights take %.0f MiB, but only %.0f MiB of memory are free",
                          mebibytes(backend->weight_bytes), mebibytes(*memory));
    return error_fail(
        error, ERROR_TOO_LARGE,
        "the weights take %.0f MiB and a step %.0f MiB, but only %.0f MiB of the GPU's "
        "memory can be had; see --gpu-memory-utilization and %s",
        mebibytes(backend->weight_bytes), mebibytes(buffers), mebibytes(*memory),
        backend->weight_bytes < *memory ? "--max-num-batched-tokens"
                                        : "--quantization, --tensor-parallel-size or --device cpu");
}

bool sizing_choose(struct backend *backend, const struct engine_options *options,
                   size_t free_memory, struct step_limits *limits, struct error *error)
{
    int tokens = options->max_num_batched_tokens;
    if (tokens == 0)
        tokens = usual_tokens(backend, options);
    int sequences = options->max_num_seqs;
    if (sequences == 0)
        sequences = backend->own_memory ? DEFAULT_GPU_SEQUENCES : DEFAULT_SEQUENCES;
    *limits = (struct step_limits){
        .tokens = tokens,
        .sequences = MIN_OF(sequences, tokens),
        .block_size = options->block_size ? options->block_size : DEFAULT_BLOCK_SIZE,
        .cache_groups = backend->plan->cache_group_count,
    };
    if (backend->plan->towers[TOWER_SIGHT] || backend->plan->towers[TOWER_HEARING])
        limits->given_width = plan_whole(backend->plan)->head.inputs;
    if (options->enable_lora)
        limits->adapters =
            options->max_loras ? MIN_OF(options->max_loras, limits->sequences) : limits->sequences;

    if (limits->block_size % BLOCK_SIZE_UNIT != 0)
        return error_fail(error, ERROR_INVALID, "--block-size must be a multiple of %d, not %d",
                          BLOCK_SIZE_UNIT, limits->block_size);
    if (options->max_model_len > backend->plan->context && !backend->plan->extrapolates)
        return error_fail(error, ERROR_INVALID,
                          "--max-model-len is %d, but the model's config.json allows %d tokens",
                          options->max_model_len, backend->plan->context);
    if (options->max_model_len > MAX_CONFIG_SIZE)
        return error_fail(error, ERROR_INVALID, "--max-model-len must be at most %d, not %d",
                          MAX_CONFIG_SIZE, options->max_model_len);
    if (tokens > most_tokens_between_ranks(backend->plan))
        return error_fail(error, ERROR_INVALID,
                          "--max-num-batched-tokens is %d, but at most %d can pass between ranks",
                          tokens, most_tokens_between_ranks(backend->plan));

    limits->sequence_length = wanted_length(backend->plan, options);
    if (backend->plan->bidirectional) {
        limits->packed_tokens = tokens;
        limits->tokens = MAX_OF(tokens, limits->sequence_length);
    }
    return take_fixed_memory(backend, *limits, &free_memory, error) &&
           (backend->plan->bidirectional ||
            size_cache(backend, options, free_memory, limits, error));
}
