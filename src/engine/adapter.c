/* Takes an adapter from its folder to the back end. */
#include "engine/adapter.h"

#include <stdatomic.h>

#include "engine/adapter_digest.h"
#include "engine/ranks.h"
#include "engine/towers.h"

struct adapter_source {
    char *folder;
    struct adapter_files files;
    struct adaptation adaptation;
};

static void close_source(struct adapter *adapter)
{
    if (!adapter->source)
        return;
    adaptation_free(&adapter->source->adaptation);
    adapter_files_free(&adapter->source->files);
    free(adapter->source->folder);
    free(adapter->source);
    adapter->source = NULL;
}

/* NULL unless the adapter changes that tower, and it runs in this process. */
static const struct backend *tower_to_change(const struct adapter *adapter, enum tower_kind kind)
{
    const struct towers *towers = adapter->runner->towers;
    return towers && adapter->source->adaptation.towers[kind] ? towers_backend(towers, kind) : NULL;
}

struct adapter *runner_open_adapter(const struct runner *runner, const char *folder,
                                    struct error *error)
{
    struct adapter_source *source = memory_alloc(1, sizeof *source);
    source->folder = memory_copy(folder, strlen(folder));
    struct adapter *adapter = memory_alloc(1, sizeof *adapter);
    *adapter = (struct adapter){.source = source, .runner = runner, .holders = 1};
    if (!adapter_files_open(&source->files, folder, error) ||
        !plan_adapt(&source->adaptation, &runner->plan, &source->files, runner->max_rank, error)) {
        adapter_release(adapter);
        return NULL;
    }
    adapter->vocab_size = source->adaptation.vocab_size;
    if (!runner->backend->plan->whole)
        adapter->bytes =
            runner->backend->table->adapter_bytes(runner->backend, &source->adaptation);
    for (enum tower_kind kind = 0; kind < TOWER_KINDS; kind++) {
        const struct backend *tower = tower_to_change(adapter, kind);
        if (tower)
            adapter->bytes += tower->table->adapter_bytes(tower, source->adaptation.towers[kind]);
    }
    return adapter;
}

bool adapter_check(struct adapter *adapter, struct error *error)
{
    return adapter_digest(&adapter->source->adaptation, adapter->digest, error);
}

static struct backend_adapter *load_weights(const struct adapter *adapter, struct error *error)
{
    const struct backend *backend = adapter->runner->backend;
    const struct adapter_source *source = adapter->source;
    if (adapter->runner->ranks)
        return ranks_load_adapter(adapter->runner->ranks, source->folder, adapter->digest, error);
    if (!backend->plan->whole)
        return backend->table->load_adapter(backend, &source->adaptation, error);

    struct adaptation own = {0};
    adaptation_divide(&own, &source->adaptation, backend->plan);
    struct backend_adapter *weights = backend->table->load_adapter(backend, &own, error);
    adaptation_free(&own);
    return weights;
}

bool adapter_load(struct adapter *adapter, struct error *error)
{
    const struct adapter_source *source = adapter->source;
    adapter->weights = load_weights(adapter, error);
    for (enum tower_kind kind = 0; kind < TOWER_KINDS; kind++) {
        const struct backend *tower = tower_to_change(adapter, kind);
        if (tower && !error->kind)
            adapter->tower_weights[kind] =
                tower->table->load_adapter(tower, source->adaptation.towers[kind], error);
    }
    const bool ok = !error->kind && adapter_files_check_unchanged(&source->files, error);
    close_source(adapter);
    return ok;
}

struct adapter *adapter_hold(struct adapter *adapter)
{
    adapter->holders++;
    return adapter;
}

void adapter_release(struct adapter *adapter)
{
    if (atomic_fetch_sub(&adapter->holders, 1) > 1)
        return;
    close_source(adapter);
    if (adapter->weights && adapter->runner->ranks)
        ranks_free_adapter(adapter->runner->ranks, adapter->weights);
    else if (adapter->weights)
        adapter->runner->backend->table->free_adapter(adapter->weights);
    for (enum tower_kind kind = 0; kind < TOWER_KINDS; kind++) {
        if (adapter->tower_weights[kind])
            towers_backend(adapter->runner->towers, kind)
                ->table->free_adapter(adapter->tower_weights[kind]);
    }
    free(adapter);
}
