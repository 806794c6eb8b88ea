/* Finds a token's entry in the cache. */
#pragma once

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/kernels/common.cuh"

/* A slot, in a form that does not wait for the block table until it is used. */
struct cache_place {
    int block, within;
};

/* `table` is where the sequence's block table starts or, if there are none, its first row. From a
 * multiple of 16 on, 16 tokens have consecutive slots. */
DEVICE cache_place cache_find(const gpu_cache &cache, int table, unsigned token)
{
    const unsigned size = cache.block_size;
    if (!cache.blocks)
        return {0, (int)(table + token)};
    return {cache.blocks[table + token / size], (int)(token % size)};
}

DEVICE int cache_slot(const gpu_cache &cache, cache_place place)
{
    return place.block * cache.block_size + place.within;
}

DEVICE char *cache_entry(const gpu_cache &cache, int head, int slot)
{
    return cache.entries + head * cache.head_bytes + (size_t)slot * cache.entry_bytes;
}

/* The key's, and the value's. */
DEVICE float2 *cache_scales(const gpu_cache &cache, char *entry)
{
    return (float2 *)(entry + cache.scales_at);
}
