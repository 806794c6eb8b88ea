/* What the parts of an engine share: its thread (loop.c), the way there (inbox.c), and the rest. */
#pragma once

#include <pthread.h>

#include "engine/handover.h"
#include "engine/pacing.h"
#include "engine/rationing.h"
#include "engine/speculation.h"

struct engine {
    struct runner runner;
    pthread_t thread;
    bool honours_priority;
    _Atomic uint64_t last_id;

    /* Its errands run with the scheduler's lock. Listeners may post more. */
    struct mailbox inbox;
    pthread_mutex_t bell_lock;
    pthread_cond_t bell;
    bool has_mail, stopping;

    /* Never held while the model runs, so other threads wait for it only briefly. */
    pthread_mutex_t scheduler_lock;
    struct scheduler *scheduler;
    ARRAY(uint64_t) aborted; /* by the errands that are being run */
    struct pacing pacing;
    struct rationing rationing;
    struct handover *handover;       /* or NULL */
    struct speculation *speculation; /* likewise; only the engine's thread changes it */

    struct batch *batches; /* a ring */
    int batch_count, oldest, in_flight;
    double last_completion;

    struct error failure; /* of the device; other threads read it only once it `has_failed` */
    _Atomic bool has_failed;
};

/* Leaves an errand for the thread of the engine `context`, and wakes it. Any thread may call. */
void inbox_post(void *context, struct errand errand);

/* For that thread: runs the errands, and may wait for one. False when the engine should stop. */
bool inbox_read(struct engine *engine, bool wait);

/* The thread itself. */
void *loop_run(void *context);
