/* A few threads for the work that must not hold up the HTTP loop. They sleep when there is none. */
#pragma once

#include <sys/queue.h>

#include "base/error.h"

/* The submitter owns a job, and may reuse it once `run` has been called. */
struct job {
    void (*run)(void *context);
    void *context;
    STAILQ_ENTRY(job) link;
};

struct workers;

struct workers *workers_create(int count, struct error *error);

/* Waits for the jobs that are running, and drops the rest. */
void workers_free(struct workers *workers);

/* Jobs start in the order of submission. */
void workers_submit(struct workers *workers, struct job *job);
