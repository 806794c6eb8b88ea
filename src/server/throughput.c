/* Compares the engine's counters with those of the last line. */
#include "server/throughput.h"

#include "base/clock.h"
#include "base/log.h"

static const struct timeval INTERVAL = {.tv_sec = 10};

struct throughput {
    struct engine *engine;
    struct event *timer;
    struct engine_stats before;
    double since;
};

/* The words are vLLM's, which log parsers look for. */
static void log_interval(const struct throughput *throughput, const struct engine_stats *now)
{
    const struct engine_stats *before = &throughput->before;
    const double seconds = clock_seconds() - throughput->since;
    const uint64_t computed = now->computed_prompt_tokens - before->computed_prompt_tokens;
    const uint64_t generated = now->generation_tokens - before->generation_tokens;
    log_info("Avg prompt throughput: %.1f tokens/s, Avg generation throughput: %.1f tokens/s, "
             "Running: %d reqs, Waiting: %d reqs, %s KV cache usage: %.1f%%, "
             "Prefix cache hit rate: %.1f%%",
             (double)computed / seconds, (double)generated / seconds, now->running, now->waiting,
             engine_is_on_gpu(throughput->engine) ? "GPU" : "CPU",
             100.0 * now->blocks_used / MAX_OF(now->blocks_total, 1),
             100.0 * (double)now->prefix_cache_hits / (double)MAX_OF(now->prefix_cache_queries, 1));
}

static void on_interval(evutil_socket_t unused, short what, void *context)
{
    struct throughput *throughput = context;
    const struct engine_stats now = engine_stats(throughput->engine);
    if (now.steps == throughput->before.steps && now.running + now.waiting == 0)
        return;
    log_interval(throughput, &now);
    throughput->before = now;
    throughput_watch(throughput);
}

struct throughput *throughput_create(struct event_base *loop, struct engine *engine)
{
    struct throughput *throughput = memory_alloc(1, sizeof *throughput);
    *throughput = (struct throughput){engine, evtimer_new(loop, on_interval, throughput)};
    if (!throughput->timer)
        memory_exhausted();
    return throughput;
}

void throughput_free(struct throughput *throughput)
{
    event_free(throughput->timer);
    free(throughput);
}

void throughput_watch(struct throughput *throughput)
{
    if (evtimer_pending(throughput->timer, NULL))
        return;
    throughput->since = clock_seconds();
    evtimer_add(throughput->timer, &INTERVAL);
}
