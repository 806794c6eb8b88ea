/* The KV cache's memory. attention.h has the back end's calls for its sizes and its tiles. */
#pragma once

#include "backend/cuda/kernels/cache.h"
#include "backend/cuda/state.h"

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
