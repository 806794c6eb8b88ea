/* Finds one head's keys and values in the paged cache. Both are stored as cells, in tiles of CELL
 * tokens: a key is a column, whose inputs are its dimensions, and a value is an input, whose
 * columns are its dimensions. So both halves of attention are the product that linears use.
 * A latent is stored as a key alone, and turned into a value when it is needed. */
#pragma once

#include "backend/cpu/state.h"

/* One KV head of one sequence. */
struct cached_head {
    char *keys, *values; /* in block 0; a latent's are the same */
    const int32_t *table;
    int tiles_per_block;
    size_t tile_bytes, block_bytes, scales_at;
};

static inline struct format cache_format(const struct backend *backend)
{
    if (backend->cache_is_fp8)
        return (struct format){DTYPE_F32, .coding = CODING_FP8};
    return (struct format){backend->cache_dtype, .round = backend->cache_dtype == DTYPE_BF16};
}

static inline struct cached_head cached_head(const struct cpu *cpu, const struct op *op,
                                             const struct step_chunk *chunk, int kv_head)
{
    const struct cache *cache = &cpu->caches[op->cache_group];
    char *keys = cache->memory.start + (op->cache_head + kv_head) * cache->head_bytes;
    return (struct cached_head){
        .keys = keys,
        .values = keys + cache->values_at,
        .table = step_blocks(cpu->step) + chunk->tables[op->cache_group],
        .tiles_per_block = cpu->limits.block_size / CELL,
        .tile_bytes = cache->tile_bytes,
        .block_bytes = cache->block_bytes,
        .scales_at = cache->scales_at,
    };
}

/* The offset, from `keys` or `values`, of the tokens from tile * CELL on. */
static inline size_t cached_tile(const struct cached_head *head, int tile)
{
    return head->table[tile / head->tiles_per_block] * head->block_bytes +
           tile % head->tiles_per_block * head->tile_bytes;
}

/* cache_turn.c. Writes one of the cells of a tile of keys as a cell of values. */
void cache_turn(const struct cpu *cpu, char *to, const char *keys, int chunk);
