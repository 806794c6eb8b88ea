/* Open MPI, loaded when it is first needed. Versions 3 to 5 share one binary interface. */
#include "cluster/world.h"

#include <mpi.h>
#include <sched.h>
#include <stdlib.h>

#include "base/library.h"
#include "base/memory.h"

/* clang-format off */
#define FUNCTIONS(X)                                                                               \
    X(Init_thread) X(Finalize) X(Bcast) X(Comm_split) X(Comm_split_type) X(Comm_rank) X(Comm_size) \
    X(Comm_free) X(Allgather) X(Allgatherv) X(Gatherv) X(Allreduce) X(Send) X(Recv)
/* clang-format on */

#define POINTER(name) __typeof__(MPI_##name) *(name);
#define SYMBOL(name) {"MPI_" #name, offsetof(struct mpi, name)},

/* mpi.h's constants are the addresses of objects in the library, so they are looked up too. */
struct mpi {
    FUNCTIONS(POINTER)
    MPI_Comm everyone;
    MPI_Info no_info;
    MPI_Datatype byte, word;
    MPI_Op bitwise_or;
};

static const struct symbol symbols[] = {
    {"ompi_mpi_comm_world", offsetof(struct mpi, everyone)},
    {"ompi_mpi_info_null", offsetof(struct mpi, no_info)},
    {"ompi_mpi_byte", offsetof(struct mpi, byte)},
    {"ompi_mpi_uint32_t", offsetof(struct mpi, word)},
    {"ompi_mpi_op_bor", offsetof(struct mpi, bitwise_or)},
    FUNCTIONS(SYMBOL){0},
};

struct world {
    struct peers peers;
    struct mpi mpi;
    int rank;
    MPI_Comm stage;
    struct place in_stage;
    struct traffic traffic;
};

bool world_check(struct error *error)
{
    return true;
}

struct world *world_join(struct error *error)
{
    struct world *world = memory_alloc(1, sizeof *world);
    if (!library_load("libmpi.so.40", symbols, &world->mpi,
                      "several ranks need Open MPI; install openmpi-bin", error)) {
        free(world);
        return NULL;
    }
    world->mpi.Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &(int){0});
    world->mpi.Comm_rank(world->mpi.everyone, &world->rank);
    return world;
}

void world_leave(struct world *world)
{
    world->mpi.Finalize();
    free(world);
}

void world_broadcast(struct world *world, void *bytes, int size)
{
    world->mpi.Bcast(bytes, size, world->mpi.byte, 0, world->mpi.everyone);
}

static struct place place_in(const struct mpi *mpi, MPI_Comm group)
{
    struct place place;
    mpi->Comm_rank(group, &place.index);
    mpi->Comm_size(group, &place.count);
    return place;
}

struct neighbours world_neighbours(struct world *world)
{
    const struct mpi *mpi = &world->mpi;
    MPI_Comm host;
    mpi->Comm_split_type(mpi->everyone, MPI_COMM_TYPE_SHARED, world->rank, mpi->no_info, &host);
    struct neighbours neighbours = {place_in(mpi, host)};

    cpu_set_t own = {0}, *all = memory_alloc(neighbours.on_host.count, sizeof own);
    sched_getaffinity(0, sizeof own, &own);
    mpi->Allgather(&own, sizeof own, mpi->byte, all, sizeof own, mpi->byte, host);
    for (int i = 0; i < neighbours.on_host.count; i++) {
        const bool same = CPU_EQUAL(&own, &all[i]);
        neighbours.on_cores.index += same && i < neighbours.on_host.index;
        neighbours.on_cores.count += same;
    }
    free(all);
    mpi->Comm_free(&host);
    return neighbours;
}

static void count_arrival(struct peers *peers, size_t floats)
{
    struct world *world = (struct world *)peers;
    world->traffic.bytes += floats * sizeof(float);
    world->traffic.messages++;
}

static void gather(struct peers *peers, struct gather g)
{
    struct world *world = (struct world *)peers;
    const struct mpi *mpi = &world->mpi;
    const int own = world->in_stage.index;
    if (!g.to_first)
        mpi->Allgatherv(MPI_IN_PLACE, 0, mpi->word, g.floats, g.counts, g.offsets, mpi->word,
                        world->stage);
    else
        mpi->Gatherv(own == 0 ? MPI_IN_PLACE : g.floats + g.offsets[own], g.counts[own], mpi->word,
                     g.floats, g.counts, g.offsets, mpi->word, 0, world->stage);

    for (int rank = 0; (!g.to_first || own == 0) && rank < world->in_stage.count; rank++) {
        if (rank != own)
            count_arrival(peers, g.counts[rank]);
    }
}

static void combine(struct peers *peers, float *floats, int count)
{
    struct world *world = (struct world *)peers;
    const struct mpi *mpi = &world->mpi;
    mpi->Allreduce(MPI_IN_PLACE, floats, count, mpi->word, mpi->bitwise_or, world->stage);
    count_arrival(peers, count);
}

static void send_on(struct peers *peers, const float *floats, int count)
{
    const struct world *world = (struct world *)peers;
    const struct mpi *mpi = &world->mpi;
    mpi->Send(floats, count, mpi->word, world->rank + world->in_stage.count, 0, mpi->everyone);
}

static void receive(struct peers *peers, float *floats, int count)
{
    struct world *world = (struct world *)peers;
    const struct mpi *mpi = &world->mpi;
    mpi->Recv(floats, count, mpi->word, world->rank - world->in_stage.count, 0, mpi->everyone,
              MPI_STATUS_IGNORE);
    count_arrival(peers, count);
}

struct peers *world_divide(struct world *world, int ranks)
{
    world->mpi.Comm_split(world->mpi.everyone, world->rank / ranks, world->rank, &world->stage);
    world->in_stage = place_in(&world->mpi, world->stage);
    world->peers = (struct peers){gather, combine, send_on, receive, count_arrival};
    return &world->peers;
}

const struct traffic *world_traffic(const struct world *world)
{
    return &world->traffic;
}
