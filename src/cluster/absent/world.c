/* Stands for cluster/world.c in a build without Open MPI's header. No world can be joined, so the
 * other calls are never made. */
#include "cluster/world.h"

#include <stdlib.h>

bool world_check(struct error *error)
{
    return error_fail(
        error, ERROR_UNSUPPORTED,
        "several ranks need Open MPI; install libopenmpi-dev and openmpi-bin, and build again");
}

struct world *world_join(struct error *error)
{
    world_check(error);
    return NULL;
}

void world_leave(struct world *world)
{
    abort();
}

void world_broadcast(struct world *world, void *bytes, int size)
{
    abort();
}

struct neighbours world_neighbours(struct world *world)
{
    abort();
}

struct peers *world_divide(struct world *world, int ranks)
{
    abort();
}

const struct traffic *world_traffic(const struct world *world)
{
    abort();
}
