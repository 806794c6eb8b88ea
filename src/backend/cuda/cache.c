/* Lays the KV cache out, and copies tiles in and out. Outside, a tile is in the CPU's cells. */
#include "backend/cuda/cache.h"

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "backend/cpu/kernels/cells.h"
#include "backend/cuda/attention.h"

_Static_assert((int)TILE_TOKENS == CELL && (int)HEAD_PADDING == CELL, "a tile is whole cells");

struct cuda_cache {
    struct gpu_cache groups[MAX_CACHE_GROUPS];

    /* For tiles, which move beside the steps. */
    pthread_mutex_t lock;
    struct gpu *queue;
    char *pinned; /* the entries of one tile */
    atomic_bool has_failed;
};

static int number_bytes(const struct gpu_cache *cache)
{
    return cache->is_fp8 ? 1 : (int)dtype_size(cache->type);
}

struct gpu_cache cuda_cache_layout(const struct backend *backend, int head_size, bool is_latent,
                                   size_t slots)
{
    struct gpu_cache cache = {
        .head_size = head_size,
        .padded_size = ROUND_UP(head_size, HEAD_PADDING),
        .type = backend->cache_dtype,
        .is_fp8 = backend->cache_is_fp8,
    };
    const int key_bytes = cache.padded_size * number_bytes(&cache);
    cache.values_at = is_latent ? 0 : key_bytes;
    cache.scales_at = cache.values_at + key_bytes;
    cache.entry_bytes = cache.scales_at + (cache.is_fp8 ? SCALES_BYTES : 0);
    cache.head_bytes = slots * cache.entry_bytes;
    return cache;
}

static struct gpu_cache group_layout(const struct backend *backend, int group, size_t slots)
{
    const struct cache_group *shape = &backend->plan->cache_groups[group];
    return cuda_cache_layout(backend, shape->head_size, shape->is_latent, slots);
}

size_t cuda_cache_block_bytes(const struct backend *backend, int group, int block_size)
{
    return group_layout(backend, group, block_size).head_bytes *
           backend->plan->cache_groups[group].heads;
}

bool cuda_cache_load(struct cuda *cuda, struct error *error)
{
    const struct plan *plan = cuda->base.plan;
    const struct step_limits *limits = &cuda->limits;
    if (plan->cache_group_count == 0)
        return true;
    struct cuda_cache *cache = cuda->cache = memory_alloc(1, sizeof *cache);
    pthread_mutex_init(&cache->lock, NULL);
    cache->queue = gpu_fork(cuda->gpu);

    size_t entry_bytes = 0;
    for (int i = 0; i < plan->cache_group_count; i++) {
        const size_t slots = (size_t)limits->blocks[i] * limits->block_size;
        if (slots > INT32_MAX)
            return error_fail(error, ERROR_TOO_LARGE,
                              "a KV cache of %zu tokens is more than a GPU's kernels can index; "
                              "lower --gpu-memory-utilization",
                              slots);
        struct gpu_cache *group = &cache->groups[i];
        *group = group_layout(&cuda->base, i, slots);
        group->blocks = cuda->on_device.blocks;
        group->block_size = limits->block_size;
        group->entries = gpu_alloc(cuda->gpu, group->head_bytes * plan->cache_groups[i].heads,
                                   "the KV cache", error);
        entry_bytes = MAX_OF(entry_bytes, (size_t)group->entry_bytes);
    }
    cache->pinned = gpu_pin(cuda->gpu, TILE_TOKENS * entry_bytes, "a tile of the cache", error);
    return !error->kind && gpu_check(cache->queue, error);
}

void cuda_cache_free(struct cuda *cuda)
{
    struct cuda_cache *cache = cuda->cache;
    if (!cache)
        return;
    gpu_close(cache->queue);
    gpu_unpin(cuda->gpu, cache->pinned);
    for (int i = 0; i < MAX_CACHE_GROUPS; i++)
        gpu_free(cuda->gpu, cache->groups[i].entries);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

struct gpu_cache cuda_cache_of(const struct cuda *cuda, const struct op *op)
{
    struct gpu_cache cache = cuda->cache->groups[op->cache_group];
    cache.entries += op->cache_head * cache.head_bytes;
    return cache;
}

void cuda_cache_pass_on_failure(struct cuda *cuda)
{
    struct cuda_cache *cache = cuda->cache;
    if (!cache || !atomic_load(&cache->has_failed))
        return;
    struct error cause = {0};
    pthread_mutex_lock(&cache->lock);
    gpu_check(cache->queue, &cause);
    pthread_mutex_unlock(&cache->lock);
    gpu_fail(cuda->gpu, &cause);
}

/* A tile has the keys and then, unless they are latents, the values. In FP8 each half ends with a
 * scale for each token. */
enum half {
    KEYS,
    VALUES,
};

static enum half last_half(const struct gpu_cache *cache)
{
    return cache->values_at ? VALUES : KEYS;
}

static size_t half_bytes(const struct gpu_cache *cache)
{
    return TILE_TOKENS *
           ((size_t)cache->padded_size * number_bytes(cache) + (cache->is_fp8 ? sizeof(float) : 0));
}

size_t cuda_cache_tile_bytes(const struct backend *backend, int group)
{
    const struct gpu_cache cache = group_layout(backend, group, 0);
    return (last_half(&cache) + 1) * half_bytes(&cache);
}

/* Where a token's number lies in a tile, in bytes. A key is a column, and a value an input. */
static inline size_t number_in_tile(const struct gpu_cache *cache, enum half half, int token, int i)
{
    const enum dtype order = cache->is_fp8 ? DTYPE_OTHER : cache->type;
    const size_t index =
        half == KEYS ? cell_index(order, i % CELL, token) : cell_index(order, token, i % CELL);
    return half * half_bytes(cache) +
           ((size_t)i / CELL * CELL * CELL + index) * number_bytes(cache);
}

static size_t scale_in_tile(const struct gpu_cache *cache, enum half half, int token)
{
    return (half + 1) * half_bytes(cache) - (TILE_TOKENS - token) * sizeof(float);
}

/* With a constant size, each copy is one instruction. */
static inline void copy_number(char *to, const char *from, size_t bytes)
{
    if (bytes == 1)
        memcpy(to, from, 1);
    else if (bytes == 2)
        memcpy(to, from, 2);
    else
        memcpy(to, from, 4);
}

static bool is_nan(const char *number, enum dtype type)
{
    float aligned = 0;
    memcpy(&aligned, number, dtype_size(type));
    return isnan(cell_get(&aligned, type, 0, 0));
}

/* In a tile, a token that is not finite is marked in its key's first dimension. */
static void mark_in_tile(const struct gpu_cache *cache, char *tile, int token)
{
    float mark = NAN;
    if (cache->is_fp8) {
        memcpy(tile + scale_in_tile(cache, KEYS, token), &mark, sizeof mark);
        return;
    }
    cell_set(&mark, cache->type, 0, 0, NAN);
    memcpy(tile + number_in_tile(cache, KEYS, token, 0), &mark, number_bytes(cache));
}

/* The tile is zero before. */
static void entry_to_tile(const struct gpu_cache cache, char *tile, int token, const char *entry)
{
    const size_t size = number_bytes(&cache);
    if (!cache.is_fp8 && is_nan(entry + (cache.head_size - 1) * size, cache.type)) {
        mark_in_tile(&cache, tile, token);
        return;
    }
    for (enum half half = KEYS; half <= last_half(&cache); half++) {
        const char *numbers = entry + (size_t)half * cache.values_at;
        for (int i = 0; i < cache.head_size; i++)
            copy_number(tile + number_in_tile(&cache, half, token, i), numbers + i * size, size);
        if (cache.is_fp8)
            memcpy(tile + scale_in_tile(&cache, half, token),
                   entry + cache.scales_at + half * sizeof(float), sizeof(float));
    }
}

/* The entry is zero before. */
static void tile_to_entry(const struct gpu_cache cache, char *entry, const char *tile, int token)
{
    const size_t size = number_bytes(&cache);
    const char *first = tile + number_in_tile(&cache, KEYS, token, 0);
    if (!cache.is_fp8 && is_nan(first, cache.type)) {
        memcpy(entry + (cache.head_size - 1) * size, first, size);
        return;
    }
    float scales[2] = {0};
    for (enum half half = KEYS; half <= last_half(&cache); half++) {
        char *numbers = entry + (size_t)half * cache.values_at;
        for (int i = 0; i < cache.head_size; i++)
            copy_number(numbers + i * size, tile + number_in_tile(&cache, half, token, i), size);
        if (cache.is_fp8)
            memcpy(&scales[half], tile + scale_in_tile(&cache, half, token), sizeof(float));
    }
    if (last_half(&cache) == KEYS && !isnan(scales[KEYS]))
        scales[VALUES] = scales[KEYS];
    if (cache.is_fp8)
        memcpy(entry + cache.scales_at, scales, sizeof scales);
}

static char *entries_of(const struct gpu_cache *cache, struct cache_tile tile)
{
    const size_t slot = (size_t)tile.block * cache->block_size + (size_t)tile.index * TILE_TOKENS;
    return cache->entries + tile.head * cache->head_bytes + slot * cache->entry_bytes;
}

static bool copy_entries(struct cuda_cache *cache, void *to, const void *from, size_t bytes)
{
    gpu_copy(cache->queue, to, from, bytes);
    if (gpu_finish(cache->queue))
        return true;
    atomic_store(&cache->has_failed, true);
    return false;
}

/* Tokens that cannot be read count as not finite, so nobody takes them for an answer. */
void cuda_cache_read_tile(const struct backend *backend, struct cache_tile tile, char *to)
{
    struct cuda_cache *cache = ((const struct cuda *)backend)->cache;
    const struct gpu_cache *group = &cache->groups[tile.group];
    const size_t entry_bytes = group->entry_bytes;
    memset(to, 0, cuda_cache_tile_bytes(backend, tile.group));

    pthread_mutex_lock(&cache->lock);
    const bool is_read =
        copy_entries(cache, cache->pinned, entries_of(group, tile), tile.tokens * entry_bytes);
    for (int token = 0; token < tile.tokens; token++) {
        if (is_read)
            entry_to_tile(*group, to, token, cache->pinned + token * entry_bytes);
        else
            mark_in_tile(group, to, token);
    }
    pthread_mutex_unlock(&cache->lock);
}

void cuda_cache_write_tile(const struct backend *backend, struct cache_tile tile, const char *from)
{
    struct cuda_cache *cache = ((const struct cuda *)backend)->cache;
    const struct gpu_cache *group = &cache->groups[tile.group];
    const size_t entry_bytes = group->entry_bytes;

    pthread_mutex_lock(&cache->lock);
    memset(cache->pinned, 0, TILE_TOKENS * entry_bytes);
    for (int token = 0; token < TILE_TOKENS; token++)
        tile_to_entry(*group, cache->pinned + token * entry_bytes, from, token);
    copy_entries(cache, entries_of(group, tile), cache->pinned, TILE_TOKENS * entry_bytes);
    pthread_mutex_unlock(&cache->lock);
}
