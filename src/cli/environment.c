/* Reads vLLM's environment variables. */
#include "cli/environment.h"

#include <stdlib.h>

#include "base/log.h"

enum {
    MAX_CACHE_GIB = 1 << 20
};

bool environment_apply(struct engine_options *options, struct error *error)
{
    const char *calibration = getenv("QUANT_CONFIG");
    if (calibration && *calibration)
        log_warning("QUANT_CONFIG is ignored: the model runs without FP8 quantization");

    const char *space = getenv("VLLM_CPU_KVCACHE_SPACE");
    if (!space || options->kv_cache_memory_bytes)
        return true;
    char *end;
    const double gib = strtod(space, &end);
    if (*end != '\0' || !(gib >= 0 && gib <= MAX_CACHE_GIB))
        return error_fail(error, ERROR_INVALID,
                          "VLLM_CPU_KVCACHE_SPACE takes a number of GiB, such as 40, not '%s'",
                          space);
    options->kv_cache_memory_bytes = (size_t)(gib * 0x1p30);
    return true;
}
