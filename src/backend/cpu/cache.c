/* Lays the KV cache out, and copies tiles in and out. */
#include "backend/cpu/cache.h"

enum {
    CONFLICT_STRIDE = 16 * PAGE, /* addresses this far apart compete for the same L2 sets */
};

struct cache cache_layout(const struct backend *backend, int group, int block_size)
{
    const struct cache_group *shape = &backend->plan->cache_groups[group];
    struct cache cache = {.head_chunks = DIVIDE_UP(shape->head_size, CELL)};
    cache.scales_at = cache.head_chunks * format_cell_bytes(cache_format(backend));
    cache.tile_bytes = cache.scales_at + (backend->cache_is_fp8 ? CELL * sizeof(float) : 0);

    const size_t key_bytes = cache.tile_bytes * (block_size / CELL);
    cache.values_at = shape->is_latent ? 0 : key_bytes;
    cache.head_bytes = cache.values_at + key_bytes;
    cache.block_bytes = cache.head_bytes * shape->heads;
    if (cache.block_bytes > 0 && cache.block_bytes % CONFLICT_STRIDE == 0)
        cache.block_bytes += MIN_OF(cache.head_bytes, (size_t)2 * PAGE);
    return cache;
}

size_t cache_tile_bytes(const struct backend *backend, int group)
{
    _Static_assert((int)TILE_TOKENS == CELL, "a tile is one row of cells");
    return cache_layout(backend, group, CELL).head_bytes;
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

static void blank(char *cell, struct format format, int input, int column)
{
    if (format.coding == CODING_FP8)
        cell[input * CELL + column] = 0;
    else
        cell_set(cell, format.dtype, input, column, 0);
}

static void read_tile(const struct backend *backend, struct cache_tile tile, char *to)
{
    const struct cache *cache = cache_of(backend, tile);
    const struct format format = cache_format(backend);
    for (int half = 0; half < (cache->values_at ? 2 : 1); half++, to += cache->tile_bytes) {
        memcpy(to, keys_of(cache, tile) + half * cache->values_at, cache->tile_bytes);

        /* The other slots may still hold what somebody else's request left there. */
        for (int token = tile.tokens; token < CELL; token++) {
            for (int i = 0; i < cache->head_chunks * CELL; i++) {
                char *cell = to + i / CELL * format_cell_bytes(format);
                if (half == 0)
                    blank(cell, format, i % CELL, token);
                else
                    blank(cell, format, token, i % CELL);
            }
            if (format.coding == CODING_FP8)
                memset(to + cache->scales_at + token * sizeof(float), 0, sizeof(float));
        }
    }
}

static void write_tile(const struct backend *backend, struct cache_tile tile, const char *from)
{
    const struct cache *cache = cache_of(backend, tile);
    char *keys = keys_of(cache, tile);
    memcpy(keys, from, cache->tile_bytes);
    if (cache->values_at)
        memcpy(keys + cache->values_at, from + cache->tile_bytes, cache->tile_bytes);
}

void cache_read_tiles(const struct backend *backend, const struct cache_tile *tiles, size_t count,
                      char *to)
{
    for (size_t i = 0; i < count; to += cache_tile_bytes(backend, tiles[i++].group))
        read_tile(backend, tiles[i], to);
}

void cache_write_tiles(const struct backend *backend, const struct cache_tile *tiles, size_t count,
                       const char *from)
{
    for (size_t i = 0; i < count; from += cache_tile_bytes(backend, tiles[i++].group))
        write_tile(backend, tiles[i], from);
}
