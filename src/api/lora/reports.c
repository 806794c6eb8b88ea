/* What /v1/models and /metrics say of adapters. */
#include "api/lora/state.h"

void lora_write_models(struct lora *lora, struct buffer *out)
{
    pthread_mutex_lock(&lora->lock);
    const struct lora_version *version;
    TAILQ_FOREACH (version, &lora->names.all, in_names) {
        const struct lora_module module = {version->source.name, version->root, version->parent};
        if (version->contents || !version->source.within)
            api_write_model(lora->model, &module, out);
    }
    pthread_mutex_unlock(&lora->lock);
}

/* Two versions may have one name. `seen` is an object, used as a set. */
static void add_name(const struct lora_version *version, json_t *seen, struct buffer *names)
{
    const char *name = version->source.name;
    if (json_object_get(seen, name))
        return;
    json_object_set_new_nocheck(seen, name, json_true());
    buffer_format(names, "%s%s", names->size > 0 ? "," : "", name);
}

static bool has_request_in_line(const struct lora_version *version)
{
    /* A version that is being registered has no name by which a request could join. */
    return TAILQ_FIRST(&version->line)->kind == CLAIM_OF_REQUEST;
}

struct lora_stats lora_stats(struct lora *lora)
{
    json_t *running = json_object(), *waiting = json_object();
    pthread_mutex_lock(&lora->lock);
    struct lora_stats stats = {
        .resident = lora->resident_count,
        .resident_bytes = lora->weight_bytes + lora_texts_bytes(lora->texts),
        .loads = lora->loads,
        .evictions = lora->evictions,
        .waiting_requests = lora->waiting_requests,
        .most_in_step = lora->most_in_step,
    };
    const struct lora_version *version;
    TAILQ_FOREACH (version, &lora->resident, in_resident) {
        if (version->running_samples > 0)
            add_name(version, running, &stats.running);
        if (version->waiting_samples > 0)
            add_name(version, waiting, &stats.waiting);
    }
    TAILQ_FOREACH (version, &lora->wanted, in_wanted) {
        if (has_request_in_line(version))
            add_name(version, waiting, &stats.waiting);
    }
    pthread_mutex_unlock(&lora->lock);

    json_decref(running);
    json_decref(waiting);
    return stats;
}

bool lora_has_folder(const struct lora *lora)
{
    return lora->folder != NULL;
}
