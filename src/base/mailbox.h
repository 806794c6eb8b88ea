/* Errands that any thread leaves for one other, which runs them in order. Waking it is up to the
 * owner. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/array.h"

struct errand {
    void (*run)(void *context);
    void *context;
};

/* Starts as EMPTY_MAILBOX, and owns no memory while it is empty. */
struct mailbox {
    pthread_mutex_t lock;
    ARRAY(struct errand) errands;
};

#define EMPTY_MAILBOX ((struct mailbox){PTHREAD_MUTEX_INITIALIZER})

void mailbox_post(struct mailbox *mailbox, struct errand errand);

/* Runs those that are there now, and returns whether there were any. They may post more. */
bool mailbox_run(struct mailbox *mailbox);
