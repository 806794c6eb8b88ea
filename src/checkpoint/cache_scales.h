/* The scales of an FP8 cache, under the names that published checkpoints give them. */
#pragma once

#include "checkpoint/catalog.h"
#include "checkpoint/checkpoint.h"

/* As `checkpoint_take_cache_scales`. */
struct cache_scales cache_scales_take(const struct catalog *catalog, struct str module,
                                      struct error *error);
