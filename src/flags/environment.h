/* The environment variables that vLLM's launch scripts set for the engine. */
#pragma once

#include "api/api.h"

/* Call after the flags are parsed. Sets the log's level and the timeouts of media.
 * VLLM_CPU_KVCACHE_SPACE, in GiB, stands in for a --kv-cache-memory-bytes that was not given, and
 * QUANT_CONFIG gets a warning. */
bool environment_apply(struct api_options *options, struct error *error);
