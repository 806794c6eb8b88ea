/* The few calls of NCCL that we use. */
#include "backend/cuda/collective.h"

#include <assert.h>
#include <string.h>

#include "backend/cuda/nccl.h"
#include "base/library.h"

/* clang-format off */
#define FUNCTIONS(X)                                                                               \
    X(GetUniqueId) X(CommInitRank) X(CommAbort) X(AllGather) X(AllReduce) X(Send) X(Recv)          \
    X(CommGetAsyncError) X(GetErrorString)
/* clang-format on */

#define POINTER(name) __typeof__(nccl##name) *(name);
#define SYMBOL(name) {"nccl" #name, offsetof(struct nccl, name)},

struct nccl {
    FUNCTIONS(POINTER)
};

static const struct symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

struct collective {
    struct nccl nccl;
    struct gpu *gpu;
    struct nccl_group *group;
};

static_assert(sizeof(struct collective_name) == sizeof(struct nccl_id), "a name is an id");

static void note(const struct collective *collective, int result, const char *what)
{
    if (result == 0)
        return;
    struct error error = {0};
    error_set(&error, ERROR_SYSTEM,
              "NCCL failed in %s: %s; each rank needs a GPU of its own, NCCL_DEBUG=WARN tells "
              "more, and --device cpu runs without it",
              what, collective->nccl.GetErrorString(result));
    gpu_fail(collective->gpu, &error);
}

/* The stream to queue on, or NULL after a failure. It also makes our GPU the one that NCCL uses. */
static void *enter(const struct collective *collective)
{
    void *stream = gpu_stream(collective->gpu);
    return gpu_check(collective->gpu, &(struct error){0}) ? stream : NULL;
}

#define CALL(collective, name, ...) note(collective, (collective)->nccl.name(__VA_ARGS__), #name)

struct collective *collective_create(struct gpu *gpu, struct error *error)
{
    struct collective collective = {.gpu = gpu};
    if (!library_load("libnccl.so.2", symbols, &collective.nccl,
                      "ranks on GPUs need NCCL; install libnccl2", error))
        return NULL;
    return memory_copy(&collective, sizeof collective);
}

struct collective_name collective_make_name(struct collective *collective)
{
    struct nccl_id id = {0};
    struct collective_name name = {0};
    if (enter(collective))
        CALL(collective, GetUniqueId, &id);
    if (enter(collective))
        memcpy(&name, &id, sizeof name);
    return name;
}

void collective_join(struct collective *collective, struct collective_name name, int member,
                     int members)
{
    struct nccl_id id;
    memcpy(&id, &name, sizeof id);
    if (memcmp(&id, &(struct nccl_id){0}, sizeof id) == 0)
        gpu_fail(collective->gpu, &(struct error){.kind = ERROR_SYSTEM,
                                                  .message = "another rank cannot start NCCL"});
    if (enter(collective))
        CALL(collective, CommInitRank, &collective->group, members, id, member);
}

void collective_check(struct collective *collective)
{
    int result = 0;
    if (collective->group)
        CALL(collective, CommGetAsyncError, collective->group, &result);
    note(collective, result, "an exchange");
}

/* Unlike ncclCommDestroy, this waits for no other member. */
void collective_free(struct collective *collective)
{
    if (collective && collective->group)
        collective->nccl.CommAbort(collective->group);
    free(collective);
}

void collective_gather(struct collective *collective, void *all, const void *own, size_t count)
{
    void *stream = enter(collective);
    if (stream)
        CALL(collective, AllGather, own, all, count, NCCL_UINT32, collective->group, stream);
}

void collective_add(struct collective *collective, void *sums, const void *own, size_t count)
{
    void *stream = enter(collective);
    if (stream)
        CALL(collective, AllReduce, own, sums, count, NCCL_UINT32, NCCL_SUM, collective->group,
             stream);
}

void collective_send(struct collective *collective, int member, const void *words, size_t count)
{
    void *stream = enter(collective);
    if (stream)
        CALL(collective, Send, words, count, NCCL_UINT32, member, collective->group, stream);
}

void collective_receive(struct collective *collective, int member, void *words, size_t count)
{
    void *stream = enter(collective);
    if (stream)
        CALL(collective, Recv, words, count, NCCL_UINT32, member, collective->group, stream);
}
