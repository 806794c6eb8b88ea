/* Converts between the entries of the GPU's cache and tiles, whose bytes are the CPU's. */
#pragma once

#include "backend/backend.h"
#include "backend/cuda/kernels/cache.h"

struct tile_format {
    struct gpu_cache cache;
    size_t bytes;

    /* A tile has the keys and then, unless they are latents, the values. In FP8 each half ends with
     * a scale for each token. */
    int halves;

    /* A number lies at the sum of its token's offset and its dimension's. */
    uint32_t token_offsets[2][TILE_TOKENS], dimension_offsets[2][MAX_HEAD_SIZE];
};

size_t tile_bytes_of(const struct gpu_cache *cache);
void tile_format_init(struct tile_format *format, const struct gpu_cache *cache);

/* The tile's other tokens become zero. Without entries, the first are marked as not finite. */
void tile_from_entries(const struct tile_format *format, char *tile, const char *entries,
                       int tokens);
void tile_to_entries(const struct tile_format *format, char *entries, const char *tile);
