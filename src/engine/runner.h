/* A loaded model: its plan, and the back end that runs it. One thread at a time. */
#pragma once

#include "backend/backend.h"
#include "engine/engine.h"

struct runner {
    struct checkpoint *checkpoint;
    struct plan plan;
    struct backend *backend;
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

void runner_log_sizes(const struct runner *runner);

/* As adapter_open. Any thread may call. */
struct adapter *runner_open_adapter(const struct runner *runner, const char *folder,
                                    struct error *error);

/* Gives a result or, with no head, a row of `vectors` for each of the step's outputs. Its chunks
 * name their adapters by index. */
void runner_run(const struct runner *runner, const struct step *step,
                const struct backend_adapter *const *adapters, struct scored_token *results,
                float *vectors);
