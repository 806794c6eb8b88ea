/* A loaded model: its plan, and the back end that runs it. One thread at a time. */
#pragma once

#include "engine/batch.h"
#include "engine/engine.h"
#include "engine/paging.h"

struct runner {
    struct checkpoint *checkpoint;
    struct plan plan;
    struct plan part; /* of it, in a rank */
    struct backend *backend;
    struct ranks *ranks;   /* in their server, whose own back end is never loaded; or NULL */
    struct towers *towers; /* or NULL, as in a rank */
    const struct backend *sibling; /* as in backend_options; may be set before loading */
    struct step_limits limits;
    int max_rank;
    size_t spare_memory;
    FILE *trace; /* or NULL */

    /* Any thread may set this. Steps then end after their current op, and have no results. */
    _Atomic bool interrupted;
};

/* Loads the model into a zeroed runner, which must be freed even on failure. */
bool runner_load(struct runner *runner, const struct engine_options *options, struct error *error);
void runner_free(struct runner *runner);

/* The steps of `runner_load`. The second, which a rank makes for its share, gives the limits that
 * suit it; they may be lowered before the third. */
struct allowance {
    struct share share;
    struct peers *peers; /* NULL unless it is a rank */
    int cores;
    size_t free_memory;
    int index_on_host;
};

bool runner_plan(struct runner *runner, const struct engine_options *options, struct error *error);
bool runner_prepare(struct runner *runner, const struct engine_options *options,
                    struct allowance allowance, struct error *error);
bool runner_load_weights(struct runner *runner, struct error *error);

/* The options, with the device that the runner's back end is on. */
struct engine_options runner_settle_device(const struct runner *runner,
                                           const struct engine_options *options);

/* As `spare_memory`, unless that is a GPU's. */
size_t runner_spare_host_memory(const struct runner *runner);

/* On the device, and with the types, that the options choose. */
struct backend *runner_create_backend(const struct plan *plan, struct backend_options wanted,
                                      const struct engine_options *options, struct error *error);

/* For the server of ranks: a back end that is only asked for sizes. */
bool runner_add_idle_backend(struct runner *runner, const struct engine_options *options,
                             struct error *error);

/* Only the settings. */
struct paging runner_paging(const struct runner *runner, const struct engine_options *options);

void runner_log_sizes(const struct runner *runner);

/* As adapter_open. Any thread may call. */
struct adapter *runner_open_adapter(const struct runner *runner, const char *folder,
                                    struct error *error);

/* Starts a step. If it is steered late, runner_sample must follow once it has its edits. Once it is
 * collected, the batch has its results or vectors, in the last stage's first rank if there are
 * ranks. Steps are collected in order, and false means that the device has failed for good. */
void runner_run(const struct runner *runner, const struct batch *batch);
void runner_sample(const struct runner *runner, const struct batch *batch);
bool runner_collect(const struct runner *runner, struct error *error);

/* Whether the device gets its next step while it runs one, up to MAX_QUEUED_STEPS. */
bool runner_runs_ahead(const struct runner *runner, int stages);
