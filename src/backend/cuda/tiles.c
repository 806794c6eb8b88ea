/* In a tile's cells a key is a column, and a value an input. A token that is not finite is marked
 * in its key's first dimension there, but in its last in an entry. */
#include "backend/cuda/tiles.h"

#include <math.h>

#include "backend/cpu/kernels/cells.h"

_Static_assert((int)TILE_TOKENS == CELL && (int)HEAD_PADDING == CELL, "a tile is whole cells");

enum {
    KEYS,
    VALUES,
};

static size_t number_bytes(const struct gpu_cache *cache)
{
    return cache->is_fp8 ? 1 : dtype_size(cache->type);
}

static size_t half_bytes(const struct gpu_cache *cache)
{
    return TILE_TOKENS *
           (cache->padded_size * number_bytes(cache) + (cache->is_fp8 ? sizeof(float) : 0));
}

size_t tile_bytes_of(const struct gpu_cache *cache)
{
    return (cache->values_at ? 2 : 1) * half_bytes(cache);
}

void tile_format_init(struct tile_format *format, const struct gpu_cache *cache)
{
    *format = (struct tile_format){*cache, tile_bytes_of(cache), cache->values_at ? 2 : 1};
    const enum dtype order = cache->is_fp8 ? DTYPE_OTHER : cache->type;
    const size_t size = number_bytes(cache);
    for (int token = 0; token < TILE_TOKENS; token++) {
        format->token_offsets[KEYS][token] = size * cell_index(order, 0, token);
        format->token_offsets[VALUES][token] =
            size * cell_index(order, token, 0) + half_bytes(cache);
    }
    for (int i = 0; i < cache->head_size; i++) {
        const int cell = i / CELL * CELL * CELL;
        format->dimension_offsets[KEYS][i] = size * (cell + cell_index(order, i % CELL, 0));
        format->dimension_offsets[VALUES][i] = size * (cell + cell_index(order, 0, i % CELL));
    }
}

static size_t scale_offset(const struct gpu_cache *cache, int half, int token)
{
    return (half + 1) * half_bytes(cache) - (TILE_TOKENS - token) * sizeof(float);
}

/* Numbers that lie in a row on one side, and at their offsets on the other. */
struct move {
    char *to;
    const char *from;
    const uint32_t *offsets;
    int count;
    bool scatters;
};

static inline __attribute__((always_inline)) void move_sized(struct move move, size_t size)
{
    for (int i = 0; move.scatters && i < move.count; i++)
        memcpy(move.to + move.offsets[i], move.from + i * size, size);
    for (int i = 0; !move.scatters && i < move.count; i++)
        memcpy(move.to + i * size, move.from + move.offsets[i], size);
}

/* Each branch is compiled for its own size. */
static void move_numbers(struct move move, size_t size)
{
    if (size == 1)
        move_sized(move, 1);
    else if (size == 2)
        move_sized(move, 2);
    else
        move_sized(move, 4);
}

static bool is_mark(const struct gpu_cache *cache, const char *number)
{
    float aligned = 0;
    memcpy(&aligned, number, number_bytes(cache));
    return !cache->is_fp8 && isnan(cell_get(&aligned, cache->type, 0, 0));
}

static void mark_in_tile(const struct tile_format *format, char *tile, int token)
{
    const struct gpu_cache *cache = &format->cache;
    float mark = NAN;
    if (cache->is_fp8) {
        memcpy(tile + scale_offset(cache, KEYS, token), &mark, sizeof mark);
        return;
    }
    cell_set(&mark, cache->type, 0, 0, NAN);
    memcpy(tile + format->token_offsets[KEYS][token], &mark, number_bytes(cache));
}

void tile_from_entries(const struct tile_format *format, char *tile, const char *entries,
                       int tokens)
{
    const struct gpu_cache *cache = &format->cache;
    const size_t size = number_bytes(cache);
    memset(tile, 0, format->bytes);
    for (int token = 0; token < tokens; token++) {
        const char *entry = entries ? entries + (size_t)token * cache->entry_bytes : NULL;
        if (!entry || is_mark(cache, entry + (cache->head_size - 1) * size)) {
            mark_in_tile(format, tile, token);
            continue;
        }
        for (int half = KEYS; half < format->halves; half++) {
            const struct move move = {
                tile + format->token_offsets[half][token], entry + (size_t)half * cache->values_at,
                format->dimension_offsets[half], cache->head_size, .scatters = true};
            move_numbers(move, size);
            if (cache->is_fp8)
                memcpy(tile + scale_offset(cache, half, token),
                       entry + cache->scales_at + half * sizeof(float), sizeof(float));
        }
    }
}

/* A latent's scale serves for its value too, unless it is a mark. */
static void scales_to_entry(const struct tile_format *format, char *entry, const char *tile,
                            int token)
{
    float scales[2] = {0};
    for (int half = KEYS; half < format->halves; half++)
        memcpy(&scales[half], tile + scale_offset(&format->cache, half, token), sizeof(float));
    if (format->halves == 1 && !isnan(scales[KEYS]))
        scales[VALUES] = scales[KEYS];
    memcpy(entry + format->cache.scales_at, scales, sizeof scales);
}

void tile_to_entries(const struct tile_format *format, char *entries, const char *tile)
{
    const struct gpu_cache *cache = &format->cache;
    const size_t size = number_bytes(cache);
    memset(entries, 0, (size_t)TILE_TOKENS * cache->entry_bytes);
    for (int token = 0; token < TILE_TOKENS; token++) {
        char *entry = entries + (size_t)token * cache->entry_bytes;
        const char *first = tile + format->token_offsets[KEYS][token];
        if (is_mark(cache, first)) {
            memcpy(entry + (cache->head_size - 1) * size, first, size);
            continue;
        }
        for (int half = KEYS; half < format->halves; half++) {
            const struct move move = {entry + (size_t)half * cache->values_at,
                                      tile + format->token_offsets[half][token],
                                      format->dimension_offsets[half], cache->head_size};
            move_numbers(move, size);
        }
        if (cache->is_fp8)
            scales_to_entry(format, entry, tile, token);
    }
}
