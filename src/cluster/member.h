/* A rank's side of its team. */
#pragma once

#include <pthread.h>

#include "cluster/joining.h"
#include "cluster/world.h"

struct member {
    struct world *world;
    struct place place;
    int links[CHANNELS];

    bool is_guest; /* in the server's own process */
    pthread_t pulse;
    pthread_mutex_t pulse_lock; /* for sending one */
};

/* Fills a member and starts its pulse. `invitation` is NULL unless the server is in this process.
 * From now on, a rank in a process of its own exits as soon as the server is gone without a
 * goodbye. After a failure the process must exit, which ends the other ranks. */
bool member_join(struct member *member, const struct invitation *invitation, struct error *error);

/* Tells the server why this rank cannot go on. That fails the team, which closes our links. */
void member_fail(struct member *member, const struct error *cause);

/* Waits for the server's goodbye, and then for the other ranks. */
void member_leave(struct member *member);
