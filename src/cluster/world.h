/* The ranks of one MPI job, as one of them sees them. One thread makes all calls. Open MPI ends the
 * job if any of them fails. */
#pragma once

#include <stddef.h>

#include "backend/peers.h"
#include "base/error.h"

struct world;

/* Our place among the ranks that share something. */
struct place {
    int index, count;
};

/* Whether this build can have ranks. */
bool world_check(struct error *error);

/* Waits for all ranks. */
struct world *world_join(struct error *error);
void world_leave(struct world *world);

/* Gives every rank the first one's bytes. */
void world_broadcast(struct world *world, void *bytes, int size);

struct neighbours {
    struct place on_host;
    struct place on_cores; /* those of the host that may use the very same cores */
};

struct neighbours world_neighbours(struct world *world);

/* Cuts the ranks into stages of `ranks` each, in order. Lasts as long as the world. */
struct peers *world_divide(struct world *world, int ranks);

/* What this rank has received from others. Any thread may read it. */
struct traffic {
    _Atomic size_t bytes, messages;
};

const struct traffic *world_traffic(const struct world *world);
