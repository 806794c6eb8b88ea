/* Lays out the KV cache, stores a step's keys and values in it, and copies tiles in and out. */
#include "backend/cpu/cache.h"

#include <math.h>

enum {
    CONFLICT_STRIDE = 16 * PAGE, /* addresses this far apart compete for the same L2 sets */
};

static enum dtype cache_dtype(const struct plan *plan, enum dtype requested)
{
    /* The first linear makes keys and values; the head and the embedding may have another type. */
    const enum dtype stored = plan_find_op(plan_whole(plan), OP_LINEAR)->weights[0].matrix->dtype;
    if (requested == DTYPE_BF16 || (requested == DTYPE_OTHER && stored == DTYPE_BF16))
        return DTYPE_BF16;

    /* Keys and values that are not kept would save nothing by being small. */
    return requested == DTYPE_F32 || plan->bidirectional ? DTYPE_F32 : DTYPE_F16;
}

void cache_choose_type(struct backend *backend, const struct backend_options *options)
{
    backend->cache_dtype = cache_dtype(backend->plan, options->dtype);
    backend->cache_is_fp8 = options->fp8_cache && !backend->plan->bidirectional;
}

struct cache cache_layout(const struct backend *backend, int group, int block_size)
{
    const struct cache_group *shape = &backend->plan->cache_groups[group];
    struct cache cache = {.head_chunks = DIVIDE_UP(shape->head_size, CELL)};
    cache.tile_bytes = cache.head_chunks * cell_bytes(backend->cache_dtype);
    cache.head_bytes = cache.tile_bytes * 2 * (block_size / CELL);
    cache.block_bytes = cache.head_bytes * shape->heads;
    if (cache.block_bytes > 0 && cache.block_bytes % CONFLICT_STRIDE == 0)
        cache.block_bytes += MIN_OF(cache.head_bytes, (size_t)2 * PAGE);
    return cache;
}

struct store {
    const struct cpu *cpu;
    const struct op *op;
    struct rows keys, values;
    int head_size;
};

/* Attention gives a masked slot the weight 0, and that slot may hold another sequence's old value.
 * The product is 0 only if no value in the cache is ever infinite or NaN. So where a head does not
 * fit the cache's type, its value becomes 0 and its key NaN, which spoils only its own sequence. */
static inline bool fits(const float *key, const float *value, int size, enum dtype dtype)
{
    float largest = dtype == DTYPE_F16 ? 65504 : 0x1p127f;
    int misfits = 0;
    for (int i = 0; i < size; i++)
        misfits += !(fabsf(key[i]) <= largest) + !(fabsf(value[i]) <= largest);
    return misfits == 0;
}

static inline __attribute__((always_inline)) void store_token(const struct store *store, int row,
                                                              enum dtype dtype)
{
    const struct step *step = store->cpu->step;
    const struct step_chunk *chunk = &step_chunks(step)[step_tokens(step)[row].chunk];
    int index = chunk->past + row - chunk->first_token;
    int size = store->head_size;

    for (int kv_head = 0; kv_head * size < store->keys.width; kv_head++) {
        struct cached_head head = cached_head(store->cpu, store->op, chunk, kv_head);
        size_t tile = cached_tile(&head, index / CELL);
        const float *key = row_at(store->keys, row) + kv_head * size;
        const float *value = row_at(store->values, row) + kv_head * size;
        bool sound = fits(key, value, size, dtype);
        for (int i = 0; i < size; i++) {
            size_t cell = tile + i / CELL * cell_bytes(dtype);
            cell_set(head.keys + cell, dtype, i % CELL, index % CELL, sound ? key[i] : NAN);
            cell_set(head.values + cell, dtype, index % CELL, i % CELL, sound ? value[i] : 0);
        }
    }
}

static void store_tokens(void *context, int task, int thread)
{
    const struct store *store = context;
    enum dtype dtype = store->cpu->base.cache_dtype;
    int end = MIN_OF((task + 1) * CELL, store->keys.count);
    for (int row = task * CELL; row < end; row++) {
        /* Each branch is compiled for its own type. */
        if (dtype == DTYPE_BF16)
            store_token(store, row, DTYPE_BF16);
        else if (dtype == DTYPE_F16)
            store_token(store, row, DTYPE_F16);
        else
            store_token(store, row, DTYPE_F32);
    }
}

void cache_store(struct cpu *cpu, const struct op *op)
{
    struct store store = {cpu, op, cpu_rows(cpu, op->inputs[1]), cpu_rows(cpu, op->inputs[2]),
                          cpu->base.plan->cache_groups[op->cache_group].head_size};
    pool_run(cpu->pool, DIVIDE_UP(store.keys.count, CELL), store_tokens, &store);
}

size_t cache_tile_bytes(const struct backend *backend, int group)
{
    _Static_assert((int)TILE_TOKENS == CELL, "a tile is one row of cells");
    return 2 * cache_layout(backend, group, CELL).tile_bytes;
}

static const struct cache *cache_of(const struct backend *backend, struct cache_tile tile)
{
    return &((const struct cpu *)backend)->caches[tile.group];
}

static char *keys_of(const struct cache *cache, struct cache_tile tile)
{
    return cache->memory.start + tile.block * cache->block_bytes + tile.head * cache->head_bytes +
           tile.index * cache->tile_bytes;
}

void cache_read_tile(const struct backend *backend, struct cache_tile tile, char *to)
{
    const struct cache *cache = cache_of(backend, tile);
    char *values = to + cache->tile_bytes;
    memcpy(to, keys_of(cache, tile), cache->tile_bytes);
    memcpy(values, keys_of(cache, tile) + cache->head_bytes / 2, cache->tile_bytes);

    /* The other slots may still hold what somebody else's request left there. */
    const enum dtype dtype = backend->cache_dtype;
    for (int token = tile.tokens; token < CELL; token++) {
        for (int i = 0; i < cache->head_chunks * CELL; i++) {
            const size_t cell = i / CELL * cell_bytes(dtype);
            cell_set(to + cell, dtype, i % CELL, token, 0);
            cell_set(values + cell, dtype, token, i % CELL, 0);
        }
    }
}

void cache_write_tile(const struct backend *backend, struct cache_tile tile, const char *from)
{
    const struct cache *cache = cache_of(backend, tile);
    char *keys = keys_of(cache, tile);
    memcpy(keys, from, cache->tile_bytes);
    memcpy(keys + cache->head_bytes / 2, from + cache->tile_bytes, cache->tile_bytes);
}
