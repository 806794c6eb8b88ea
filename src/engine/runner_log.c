/* Tells the operator what was loaded, and what was decided for them. */
#include "base/log.h"
#include "engine/runner.h"
#include "engine/sizing.h"

static void log_longrope(const struct plan *plan)
{
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct rope *rope = plan->ops.items[i].rope;
        if (!rope || rope->short_context == rope->long_context)
            continue;
        if (rope->context == rope->short_context)
            log_info("LongRoPE uses its short factors, which reach %d tokens; a --max-model-len "
                     "above that, up to %d, selects the long ones",
                     rope->short_context, rope->long_context);
        else
            log_info("LongRoPE uses its long factors for every request, since --max-model-len is "
                     "above %d",
                     rope->short_context);
    }
}

static void log_pooler(const struct plan *plan)
{
    struct buffer text = {0};
    pooler_describe(&plan->pooler, &text);
    log_info("%s", text.data);
    buffer_free(&text);
    if (plan->pooler.modes_are_guessed)
        log_warning("the checkpoint does not say how to pool; --pooler-config chooses another way");
    if (plan->untrained.count > 0)
        log_warning("the checkpoint lacks %s, so only adapters that bring it can answer",
                    plan->untrained.items[0]);
}

void runner_log_sizes(const struct runner *runner)
{
    const struct backend *backend = runner->backend;
    const struct step_limits *limits = &runner->limits;
    log_info("%s; context of %d tokens", backend->description, limits->sequence_length);
    if (limits->sequence_length > runner->plan.context)
        log_warning("the model was trained for %d tokens; ALiBi lets it read more, but its answers "
                    "may then be worse",
                    runner->plan.context);
    if (runner->plan.inference)
        log_info("config.json does not say so, but the model is taken as %s",
                 runner->plan.inference);
    log_longrope(&runner->plan);
    if (runner->plan.pooler.task != TASK_GENERATE)
        log_pooler(&runner->plan);
    if (runner->ranks)
        return;
    const char *then = backend_log_separator(backend);
    if (limits->cache_groups == 0) {
        log_info("weights %zu MiB%s buffers %zu MiB", backend->weight_bytes >> 20, then,
                 backend->buffer_bytes >> 20);
        return;
    }
    log_info("weights %zu MiB%s buffers %zu MiB and KV cache %zu MiB (%s, %lld tokens)",
             backend->weight_bytes >> 20, then, backend->buffer_bytes >> 20,
             MAX_OF(sizing_cache_bytes(backend, limits) >> 20, 1),
             backend->cache_is_fp8 ? "fp8" : dtype_name(backend->cache_dtype),
             (long long)limits->blocks[0] * limits->block_size);
}
