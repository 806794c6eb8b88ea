/* The KV cache's memory, and its tiles. */
#pragma once

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/state.h"

/* The back end's calls. The first two also work before it is loaded. */
size_t cuda_cache_block_bytes(const struct backend *backend, int group, int block_size);
size_t cuda_cache_tile_bytes(const struct backend *backend, int group);
void cuda_cache_read_tiles(const struct backend *backend, const struct cache_tile *tiles,
                           size_t count, char *to);
void cuda_cache_write_tiles(const struct backend *backend, const struct cache_tile *tiles,
                            size_t count, const char *from);

/* How heads of that size lie, with `slots` tokens each. It has no memory yet, nor block tables. */
struct gpu_cache cuda_cache_layout(const struct backend *backend, int head_size, bool is_latent,
                                   size_t slots);

/* Sets cuda->cache. After a failure it must still be freed. */
bool cuda_cache_load(struct cuda *cuda, struct error *error);
void cuda_cache_free(struct cuda *cuda);

/* The part that an op uses. */
struct gpu_cache cuda_cache_of(const struct cuda *cuda, const struct op *op);

/* Fails the steps' queue if a tile could not be copied. */
void cuda_cache_pass_on_failure(struct cuda *cuda);
