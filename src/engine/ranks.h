/* A model that is spread over ranks, from its server's side. The server plans and schedules; every
 * rank gets every step, and the last stage answers. */
#pragma once

#include "engine/runner.h"

static inline int ranks_wanted(const struct engine_options *options)
{
    return MAX_OF(options->tensor_parallel_size, 1) * MAX_OF(options->pipeline_parallel_size, 1);
}

/* For what the server runs itself, while any ranks wait. */
int ranks_threads_in_all(const struct engine_options *options);

/* In place of runner_load. The runner's `ranks`, if it gets any, must be freed even on failure, and
 * after every adapter. */
bool ranks_load(struct runner *runner, const struct engine_options *options, struct error *error);
void ranks_free(struct ranks *ranks);

/* Ends them at once, as if one were lost. They cannot be interrupted between two ops, since they
 * would not all stop at the same. */
void ranks_abandon(struct ranks *ranks);

void ranks_log_sizes(const struct ranks *ranks);
void ranks_add_stats(struct ranks *ranks, struct engine_stats *stats);

/* Appends the link to each rank's port. */
void ranks_list_ports(const struct ranks *ranks, int_array *links);

/* As engine_check. */
bool ranks_check(struct ranks *ranks, struct error *error);

/* For the engine's thread. Batches are collected in the order of their submission. That fails if a
 * rank has been lost. One that is steered late is submitted again once it has its edits. */
void ranks_submit(struct ranks *ranks, const struct batch *batch);
bool ranks_collect(struct ranks *ranks, struct batch *batch);

/* Each rank reads its share from the folder, and checks that it has the same digest. What this
 * returns is only for these calls and for batches. Any thread may call, also while steps run. */
struct backend_adapter *ranks_load_adapter(struct ranks *ranks, const char *folder,
                                           const unsigned char *digest, struct error *error);
void ranks_free_adapter(struct ranks *ranks, struct backend_adapter *adapter);

/* follower.c. Runs the first rank, in a server that mpirun started. */
struct invitation;
void follower_run_first(const struct invitation *invitation);
