/* Reads vLLM's environment variables. */
#include "flags/environment.h"

#include <stdlib.h>
#include <strings.h>

#include "base/log.h"

enum {
    MAX_CACHE_GIB = 1 << 20,
    MAX_FETCH_SECONDS = 86400,
};

static bool read_timeouts(struct media_settings *settings, struct error *error)
{
    static const char *const names[MEDIA_KINDS] = {[MEDIA_IMAGE] = "VLLM_IMAGE_FETCH_TIMEOUT",
                                                   [MEDIA_VIDEO] = "VLLM_VIDEO_FETCH_TIMEOUT",
                                                   [MEDIA_AUDIO] = "VLLM_AUDIO_FETCH_TIMEOUT"};
    for (enum media_kind kind = 0; kind < MEDIA_KINDS; kind++) {
        const char *text = getenv(names[kind]);
        if (!text || !*text)
            continue;
        char *end;
        const double seconds = settings->fetch_seconds[kind] = strtod(text, &end);
        if (*end != '\0' || !(seconds > 0 && seconds <= MAX_FETCH_SECONDS))
            return error_fail(error, ERROR_INVALID,
                              "%s takes a number of seconds up to %d, such as 10, not '%s'",
                              names[kind], MAX_FETCH_SECONDS, text);
    }
    return true;
}

static bool read_log_level(struct error *error)
{
    static const struct {
        const char *name;
        enum log_level level;
    } levels[] = {{"DEBUG", LOG_INFO},      {"INFO", LOG_INFO},   {"WARN", LOG_WARNING},
                  {"WARNING", LOG_WARNING}, {"ERROR", LOG_ERROR}, {"CRITICAL", LOG_ERROR}};
    const char *text = getenv("VLLM_LOGGING_LEVEL");
    for (size_t i = 0; text && i < COUNT_OF(levels); i++) {
        if (strcasecmp(text, levels[i].name) == 0) {
            log_set_level(levels[i].level);
            return true;
        }
    }
    return !text || !*text ||
           error_fail(error, ERROR_INVALID,
                      "VLLM_LOGGING_LEVEL takes INFO, WARNING or ERROR, not '%s'", text);
}

bool environment_apply(struct api_options *all, struct error *error)
{
    struct engine_options *options = &all->engine;
    if (!read_log_level(error) || !read_timeouts(&all->settings.media, error))
        return false;
    const char *calibration = getenv("QUANT_CONFIG");
    if (calibration && *calibration)
        log_warning("QUANT_CONFIG is ignored: --quantization fp8 replaces it, with no calibration");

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
