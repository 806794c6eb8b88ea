/* Turns the engine's options into limits. Memory is computed, not profiled. */
#pragma once

#include "backend/backend.h"
#include "engine/engine.h"

/* `options->threads` is set, and `free_memory` was taken before any weights were read. Errors name
 * the flag to change. */
bool sizing_choose(struct backend *backend, const struct engine_options *options,
                   size_t free_memory, struct step_limits *limits, struct error *error);

/* The size of the KV cache, once all of it has been used. */
size_t sizing_cache_bytes(const struct backend *backend, const struct step_limits *limits);

/* With the weights and the buffers, of a back end that is loaded. */
static inline size_t sizing_all_bytes(const struct backend *backend,
                                      const struct step_limits *limits)
{
    return backend->weight_bytes + backend->buffer_bytes + sizing_cache_bytes(backend, limits);
}
