/* How the KV cache lies in memory, and the calls of cache.c and cache_store.c. */
#pragma once

#include "backend/backend.h"
#include "backend/cpu/kernels/cells.h"
#include "backend/region.h"

struct cpu;

/* A group's blocks: [blocks][heads][keys, values][block_size / CELL] tiles, with no values in a
 * latent group. A tile is [head_chunks] cells. In FP8, a float for each token follows them: its
 * scale times FP8_TO_HALF. */
struct cache {
    struct region memory;
    int head_chunks;
    size_t tile_bytes; /* the keys, or the values, of CELL tokens of one head */
    size_t head_bytes, block_bytes;
    size_t values_at; /* within a head; 0 in a latent group */
    size_t scales_at; /* within a tile */
};

struct cache cache_layout(const struct backend *backend, int group, int block_size);

/* The first stores the step's chunks on all threads, but for those of at most `most_left` tokens.
 * The second stores one head of some of a chunk's tokens. */
void cache_store(const struct cpu *cpu, const struct op *op, int most_left);
void cache_store_head(const struct cpu *cpu, const struct op *op, const struct step_chunk *chunk,
                      int kv_head, struct columns tokens);

size_t cache_tile_bytes(const struct backend *backend, int group);
void cache_read_tiles(const struct backend *backend, const struct cache_tile *tiles, size_t count,
                      char *to);
void cache_write_tiles(const struct backend *backend, const struct cache_tile *tiles, size_t count,
                       const char *from);
