/* The CPU back end's op table, and the memory behind it. */
#include "backend/cpu/cpu.h"

#include <limits.h>

#include "backend/cpu/adapting.h"
#include "backend/cpu/delta.h"
#include "backend/cpu/profile.h"
#include "backend/cpu/select.h"

static size_t block_bytes(const struct backend *backend, int cache_group, int block_size)
{
    return cache_layout(backend, cache_group, block_size).block_bytes;
}

static void lay_out_buffers(struct cpu *cpu, struct region *region)
{
    const struct plan *plan = cpu->base.plan;

    /* Small buffers first: a huge page is committed whole. */
    cpu->last_drawn = region_take(region, cpu->limits.sequences, sizeof(int32_t));
    for (int space = 0; space < ROW_SPACES; space++)
        cpu->row_adapters[space] = region_take(region, cpu->limits.tokens, sizeof(int32_t));
    if (plan->bidirectional)
        bidirectional_lay_out(cpu, region);
    else
        attention_lay_out(cpu, region);
    pooling_lay_out(cpu, region);
    routing_lay_out(cpu, region);
    banks_lay_out(cpu, region);
    cpu->values = region_take(region, plan->floats_per_token * cpu->limits.tokens, sizeof(float));
    linear_lay_out(cpu, region);
    if (plan->head.matrix)
        head_lay_out(cpu, region);
    if (cpu->limits.adapters > 0)
        adapting_lay_out(cpu, region);
    if (plan->share.ranks > 1)
        exchange_lay_out(cpu, region);
}

static bool map(struct region *region, size_t size, const char *purpose, struct error *error)
{
    *region = (struct region){memory_map(size), size};
    return region->start ||
           error_fail(error, ERROR_SYSTEM, "cannot reserve %zu MiB for %s", size >> 20, purpose);
}

static bool load(struct backend *backend, const struct step_limits *limits, struct error *error)
{
    struct cpu *cpu = cpu_of(backend);
    cpu->limits = *limits;
    for (int i = 0; i < limits->cache_groups; i++) {
        struct cache *cache = &cpu->caches[i];
        *cache = cache_layout(backend, i, limits->block_size);
        if (!map(&cache->memory, cache->block_bytes * limits->blocks[i], "the KV cache", error))
            return false;
    }

    struct region counted = {0};
    lay_out_buffers(cpu, &counted);
    backend->buffer_bytes = counted.size;
    if (!map(&cpu->buffer_memory, counted.size, "a step's buffers", error) ||
        !map(&cpu->weight_memory, backend->weight_bytes, "the weights", error))
        return false;
    lay_out_buffers(cpu, &(struct region){cpu->buffer_memory.start});
    weights_lay_out(cpu, &(struct region){cpu->weight_memory.start});
    if (!weights_load(cpu, error) || !routing_load(cpu, error))
        return false;
    streaming_choose(cpu);
    return true;
}

static void begin(struct backend *backend, const struct step *step,
                  const struct backend_adapter *const *adapters)
{
    struct cpu *cpu = cpu_of(backend);
    cpu->step = step;
    cpu->adapters = NULL;
    cpu->focus = (struct columns){0, INT_MAX};
    for (int i = 0; i < step->chunk_count; i++) {
        const struct step_chunk *chunk = &step_chunks(step)[i];
        if (chunk->adapter != 0)
            cpu->adapters = adapters;
        for (enum row_space space = 0; space < ROW_SPACES; space++) {
            const struct columns rows = step_chunk_rows(chunk, space);
            for (int row = rows.first; row < rows.first + rows.count; row++)
                cpu->row_adapters[space][row] = chunk->adapter;
        }
    }
    if (cpu->profile)
        profile_step(cpu);
}

static void focus(struct backend *backend, struct columns rows)
{
    cpu_of(backend)->focus = rows;
}

static void rest(struct backend *backend)
{
    const struct cpu *cpu = cpu_of(backend);
    memory_discard(cpu->values,
                   backend->plan->floats_per_token * cpu->limits.tokens * sizeof(float));
}

static void read_rows(struct backend *backend, int value, struct columns wanted, float *to)
{
    const struct rows rows = cpu_rows(cpu_of(backend), value);
    for (int i = 0; i < wanted.count; i++, to += rows.width)
        memcpy(to, row_at(rows, wanted.first + i), rows.width * sizeof *to);
}

static void cpu_free(struct backend *backend)
{
    struct cpu *cpu = cpu_of(backend);
    for (int i = 0; i < MAX_CACHE_GROUPS; i++)
        memory_unmap(cpu->caches[i].memory.start, cpu->caches[i].memory.size);
    memory_unmap(cpu->buffer_memory.start, cpu->buffer_memory.size);
    memory_unmap(cpu->weight_memory.start, cpu->weight_memory.size);
    if (cpu->profile)
        profile_finish(cpu);
    if (cpu->owns_pool)
        pool_free(cpu->pool);
    free(cpu->weights);
    free(cpu);
}

static const struct backend_table table = {
    .block_bytes = block_bytes,
    .tile_bytes = cache_tile_bytes,
    .read_tiles = cache_read_tiles,
    .write_tiles = cache_write_tiles,
    .load = load,
    .adapter_bytes = adapter_weight_bytes,
    .load_adapter = adapter_pack,
    .free_adapter = adapter_discard,
    .begin = begin,
    .ops =
        {
            [OP_EMBED_TOKENS] = rows_op,   [OP_EMBED_POSITIONS] = rows_op,
            [OP_EMBED_TYPES] = rows_op,    [OP_ANGLES] = rows_op,
            [OP_NORM] = rows_op,           [OP_LINEAR] = banks_op,
            [OP_GATED_LINEAR] = banks_op,  [OP_ROTARY] = rows_op,
            [OP_ATTENTION] = attention_op, [OP_ADD] = rows_op,
            [OP_SCALE] = rows_op,          [OP_CLAMP] = rows_op,
            [OP_ACTIVATE] = rows_op,       [OP_GATE] = rows_op,
            [OP_UNIT_LENGTH] = rows_op,    [OP_SELECT] = rows_op,
            [OP_POOL] = pooling_op,        [OP_GATHER] = exchange_op,
            [OP_SLICE] = exchange_op,      [OP_COMBINE] = exchange_op,
            [OP_SEND] = exchange_op,       [OP_RECEIVE] = exchange_op,
            [OP_GIVEN] = rows_op,          [OP_SINUSOIDS] = rows_op,
            [OP_REGROUP] = regroup_op,     [OP_CONCATENATE] = rows_op,
            [OP_ROUTE] = routing_op,       [OP_DISPATCH] = routing_op,
            [OP_MIX] = routing_op,
        },
    .sample = head_sample,
    .focus = focus,
    .rest = rest,
    .read = read_rows,
    .free = cpu_free,
};

static void profiled_op(struct backend *backend, const struct op *op)
{
    table.ops[op->kind](backend, op);
    profile_op(cpu_of(backend), op);
}

static void start_profile(struct cpu *cpu)
{
    cpu->profile = profile_create(cpu->base.plan);
    cpu->profiled_table = table;
    for (int kind = 0; kind < OP_KINDS; kind++)
        cpu->profiled_table.ops[kind] = profiled_op;
    cpu->base.table = &cpu->profiled_table;
}

struct backend *cpu_create(const struct plan *plan, struct backend_options options,
                           struct error *error)
{
    const struct kernels *kernels = select_kernels(error);
    if (!kernels)
        return NULL;
    const bool has_sibling = options.sibling && options.sibling->table->free == cpu_free;
    struct pool *shared = has_sibling ? ((const struct cpu *)options.sibling)->pool : NULL;
    const bool shares = shared && pool_threads(shared) == options.threads;
    struct pool *pool = shares ? shared : pool_create(options.threads, error);
    if (!pool)
        return NULL;

    struct cpu *cpu = memory_alloc(1, sizeof *cpu);
    cpu->base = (struct backend){&table, plan};
    backend_choose_cache_type(&cpu->base, &options);
    cpu->kernels = kernels;
    cpu->pool = pool;
    cpu->owns_pool = !shares;
    cpu->peers = options.peers;
    cpu->dtype = options.dtype;
    cpu->adapter_dtype = options.adapter_dtype;
    cpu->weights = memory_alloc(plan->ops.count, sizeof *cpu->weights);
    snprintf(cpu->base.description, sizeof cpu->base.description, "CPU, %d thread%s, %s kernels",
             options.threads, options.threads == 1 ? "" : "s", kernels->name);
    if (options.profiles)
        start_profile(cpu);

    struct region counted = {0};
    weights_lay_out(cpu, &counted);
    cpu->base.weight_bytes = counted.size;
    return &cpu->base;
}
