/* Lays the KV cache out, and copies tiles in and out through pinned memory, on a queue of their
 * own. */
#include "backend/cuda/cache.h"

#include <pthread.h>
#include <stdatomic.h>

#include "backend/cuda/tiles.h"

enum {
    BATCH_TILES = 64 /* that are copied between two waits */
};

struct cuda_cache {
    struct tile_format groups[MAX_CACHE_GROUPS];

    pthread_mutex_t lock; /* for the rest */
    struct gpu *queue;
    char *pinned; /* the entries of a batch */
    atomic_bool has_failed;
};

struct gpu_cache cuda_cache_layout(const struct backend *backend, int head_size, bool is_latent,
                                   size_t slots)
{
    struct gpu_cache cache = {
        .head_size = head_size,
        .padded_size = ROUND_UP(head_size, HEAD_PADDING),
        .type = backend->cache_dtype,
        .is_fp8 = backend->cache_is_fp8,
    };
    const int key_bytes = cache.padded_size * (cache.is_fp8 ? 1 : (int)dtype_size(cache.type));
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
        struct gpu_cache group = group_layout(&cuda->base, i, slots);
        group.blocks = cuda->on_device.blocks;
        group.block_size = limits->block_size;
        group.entries = gpu_alloc(cuda->gpu, group.head_bytes * plan->cache_groups[i].heads,
                                  "the KV cache", error);
        tile_format_init(&cache->groups[i], &group);
        entry_bytes = MAX_OF(entry_bytes, (size_t)group.entry_bytes);
    }
    cache->pinned =
        gpu_pin(cuda->gpu, entry_bytes * TILE_TOKENS * BATCH_TILES, "tiles of the cache", error);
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
        gpu_free(cuda->gpu, cache->groups[i].cache.entries);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

struct gpu_cache cuda_cache_of(const struct cuda *cuda, const struct op *op)
{
    struct gpu_cache cache = cuda->cache->groups[op->cache_group].cache;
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

size_t cuda_cache_tile_bytes(const struct backend *backend, int group)
{
    const struct gpu_cache cache = group_layout(backend, group, 0);
    return tile_bytes_of(&cache);
}

static size_t entries_bytes(const struct cuda_cache *cache, struct cache_tile tile)
{
    return (size_t)TILE_TOKENS * cache->groups[tile.group].cache.entry_bytes;
}

static char *entries_of(const struct cuda_cache *cache, struct cache_tile tile)
{
    const struct gpu_cache *group = &cache->groups[tile.group].cache;
    const size_t slot = (size_t)tile.block * group->block_size + (size_t)tile.index * TILE_TOKENS;
    return group->entries + tile.head * group->head_bytes + slot * group->entry_bytes;
}

enum direction {
    TO_HOST,
    TO_DEVICE,
};

/* Tiles that are neighbours on the device share a copy. Returns whether all have arrived. */
static bool copy_batch(struct cuda_cache *cache, const struct cache_tile *tiles, size_t count,
                       enum direction direction)
{
    char *pinned = cache->pinned;
    for (size_t i = 0; i < count;) {
        const struct cache_tile first = tiles[i];
        char *entries = entries_of(cache, first);
        size_t bytes = 0;
        while (i < count && tiles[i].group == first.group &&
               entries_of(cache, tiles[i]) == entries + bytes)
            bytes += entries_bytes(cache, tiles[i++]);
        if (direction == TO_HOST)
            gpu_copy(cache->queue, pinned, entries, bytes);
        else
            gpu_copy(cache->queue, entries, pinned, bytes);
        pinned += bytes;
    }
    if (gpu_finish(cache->queue))
        return true;
    atomic_store(&cache->has_failed, true);
    return false;
}

/* Tokens that cannot be read count as not finite, so nobody takes them for an answer. */
void cuda_cache_read_tiles(const struct backend *backend, const struct cache_tile *tiles,
                           size_t count, char *to)
{
    struct cuda_cache *cache = ((const struct cuda *)backend)->cache;
    for (size_t first = 0; first < count; first += BATCH_TILES) {
        const size_t end = MIN_OF(first + BATCH_TILES, count);
        pthread_mutex_lock(&cache->lock);
        const bool is_read = copy_batch(cache, tiles + first, end - first, TO_HOST);
        const char *entries = cache->pinned;
        for (size_t i = first; i < end; i++) {
            const struct tile_format *format = &cache->groups[tiles[i].group];
            tile_from_entries(format, to, is_read ? entries : NULL, tiles[i].tokens);
            to += format->bytes;
            entries += entries_bytes(cache, tiles[i]);
        }
        pthread_mutex_unlock(&cache->lock);
    }
}

void cuda_cache_write_tiles(const struct backend *backend, const struct cache_tile *tiles,
                            size_t count, const char *from)
{
    struct cuda_cache *cache = ((const struct cuda *)backend)->cache;
    for (size_t first = 0; first < count; first += BATCH_TILES) {
        const size_t end = MIN_OF(first + BATCH_TILES, count);
        pthread_mutex_lock(&cache->lock);
        char *entries = cache->pinned;
        for (size_t i = first; i < end; i++) {
            const struct tile_format *format = &cache->groups[tiles[i].group];
            tile_to_entries(format, entries, from);
            from += format->bytes;
            entries += entries_bytes(cache, tiles[i]);
        }
        copy_batch(cache, tiles + first, end - first, TO_DEVICE);
        pthread_mutex_unlock(&cache->lock);
    }
}
