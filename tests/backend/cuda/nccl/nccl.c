/* A stand-in for libnccl.so.2, between the processes of one machine. Words pass through pinned
 * memory and sockets, by calls that graphs capture, so ranks may share a GPU or have an emulated
 * one. Calls that do not match end the process, where NCCL would hang.
 *
 * With SAMEWISE_NCCL_BREAKS_AFTER=N, a group breaks down after N exchanges: the next one holds its
 * stream until the group is aborted. */
#include "backend/cuda/nccl.h"

#include <cuda.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/array.h"

enum {
    MOST_MEMBERS = 16,
    CUDA_FAILED = 1,
    INVALID_ARGUMENT = 4,
    REMOTE_ERROR = 6,
};

enum kind {
    GATHER,
    ADD,
    SEND,
    RECEIVE,
};

struct call {
    struct nccl_group *group;
    enum kind kind;
    int partner;
    size_t count;
    uint32_t *words; /* pinned: [members][count] */
};

/* Graphs may hold calls and buffers for as long as the group lasts. */
struct nccl_group {
    int member, members;
    int links[MOST_MEMBERS];
    ARRAY(struct call *) calls;
    ARRAY(uint32_t *) buffers;
    size_t capacity; /* of the last, in bytes */
    long exchanges_left;
    _Atomic bool is_broken, is_aborted;
};

static void require(int condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "stand-in NCCL: %s\n", what);
    abort();
}

/* As in NCCL, a lost member leaves the others waiting. */
static void transfer(int link, void *bytes, size_t size, enum kind direction)
{
    for (size_t done = 0; done < size;) {
        char *rest = (char *)bytes + done;
        const ssize_t moved = direction == SEND ? send(link, rest, size - done, MSG_NOSIGNAL)
                                                : recv(link, rest, size - done, 0);
        if (moved > 0)
            done += moved;
        else
            usleep(10000);
    }
}

static struct sockaddr_un address_of(const struct nccl_id *id, int member)
{
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%.64s-%d", id->bytes, member);
    return address;
}

int ncclGetUniqueId(struct nccl_id *id)
{
    unsigned long long number = 0;
    require(getrandom(&number, sizeof number, 0) == sizeof number, "no random number");
    memset(id, 0, sizeof *id);
    snprintf(id->bytes, sizeof id->bytes, "samewise-nccl-%llx", number);
    return 0;
}

/* Each member calls those before it. */
int ncclCommInitRank(struct nccl_group **group, int members, struct nccl_id id, int member)
{
    if (members > MOST_MEMBERS || member >= members)
        return INVALID_ARGUMENT;
    struct nccl_group *made = *group = memory_alloc(1, sizeof *made);
    const char *limit = getenv("SAMEWISE_NCCL_BREAKS_AFTER");
    *made = (struct nccl_group){member, members,
                                .exchanges_left = limit ? strtol(limit, NULL, 10) : LONG_MAX};

    struct sockaddr_un address = address_of(&id, member);
    const int listener = made->links[member] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                listen(listener, members) == 0,
            "two members have one number");
    for (int other = 0; other < member; other++) {
        address = address_of(&id, other);
        made->links[other] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        while (connect(made->links[other], (struct sockaddr *)&address, sizeof address) != 0)
            usleep(1000);
        transfer(made->links[other], &member, sizeof member, SEND);
    }
    for (int i = member + 1; i < members; i++) {
        const int link = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        int other = 0;
        require(link >= 0, "cannot accept a member");
        transfer(link, &other, sizeof other, RECEIVE);
        made->links[other] = link;
    }
    return 0;
}

int ncclCommGetAsyncError(struct nccl_group *group, int *result)
{
    *result = group->is_broken ? REMOTE_ERROR : 0;
    return 0;
}

int ncclCommAbort(struct nccl_group *group)
{
    if (group->is_broken)
        fprintf(stderr, "stand-in NCCL: member %d aborts its broken group\n", group->member);
    group->is_aborted = true;
    for (size_t i = 0; i < group->buffers.count; i++)
        cuMemFreeHost(group->buffers.items[i]);
    for (size_t i = 0; i < group->calls.count; i++)
        free(group->calls.items[i]);
    for (int i = 0; i < group->members; i++)
        close(group->links[i]);
    array_free(&group->buffers);
    array_free(&group->calls);
    free(group);
    return 0;
}

static void pass(const struct call *call, int partner, enum kind direction)
{
    const int owner = direction == SEND ? call->group->member : partner;
    const int link = call->group->links[partner];
    const size_t label = 4 * call->count + MIN_OF(call->kind, SEND);
    size_t theirs = label;
    transfer(link, &theirs, sizeof theirs, direction);
    require(theirs == label, "the members' calls do not match");
    transfer(link, call->words + owner * call->count, call->count * sizeof(uint32_t), direction);
}

/* All take the pairs in one order, and in each the lower member speaks first. */
static void run(void *context)
{
    const struct call *call = context;
    struct nccl_group *group = call->group;
    if (group->exchanges_left-- <= 0) {
        group->is_broken = true;
        while (!group->is_aborted)
            usleep(10000);
        return;
    }
    if (call->kind == SEND || call->kind == RECEIVE) {
        pass(call, call->partner, call->kind);
        return;
    }
    for (int other = 0; other < group->members; other++) {
        if (other == group->member)
            continue;
        pass(call, other, other > group->member ? SEND : RECEIVE);
        pass(call, other, other > group->member ? RECEIVE : SEND);
    }
    for (size_t i = call->count; call->kind == ADD && i < group->members * call->count; i++)
        call->words[i % call->count] += call->words[i];
}

static CUresult copy(void *to, const void *from, size_t count, void *stream)
{
    return cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, count * sizeof(uint32_t), stream);
}

static int queue(struct call call, const void *from, void *to, void *stream)
{
    struct nccl_group *group = call.group;
    const size_t bytes = group->members * call.count * sizeof(uint32_t);
    if (bytes > group->capacity) {
        void *buffer;
        if (cuMemHostAlloc(&buffer, 2 * bytes, 0))
            return CUDA_FAILED;
        array_push(&group->buffers, buffer);
        group->capacity = 2 * bytes;
    }
    call.words = array_last(&group->buffers);
    array_push(&group->calls, memory_copy(&call, sizeof call));

    const size_t received = call.kind == GATHER ? group->members * call.count : call.count;
    if ((from && copy(call.words + group->member * call.count, from, call.count, stream)) ||
        cuLaunchHostFunc(stream, run, array_last(&group->calls)) ||
        (to && copy(to, call.words + call.partner * call.count, received, stream)))
        return CUDA_FAILED;
    return 0;
}

int ncclAllGather(const void *own, void *all, size_t count, int type, struct nccl_group *group,
                  void *stream)
{
    if (type != NCCL_UINT32)
        return INVALID_ARGUMENT;
    return queue((struct call){group, GATHER, .count = count}, own, all, stream);
}

int ncclAllReduce(const void *own, void *result, size_t count, int type, int operation,
                  struct nccl_group *group, void *stream)
{
    if (type != NCCL_UINT32 || operation != NCCL_SUM)
        return INVALID_ARGUMENT;
    return queue((struct call){group, ADD, .count = count}, own, result, stream);
}

int ncclSend(const void *items, size_t count, int type, int member, struct nccl_group *group,
             void *stream)
{
    if (type != NCCL_UINT32 || member < 0 || member >= group->members)
        return INVALID_ARGUMENT;
    return queue((struct call){group, SEND, member, count}, items, NULL, stream);
}

int ncclRecv(void *items, size_t count, int type, int member, struct nccl_group *group,
             void *stream)
{
    if (type != NCCL_UINT32 || member < 0 || member >= group->members)
        return INVALID_ARGUMENT;
    return queue((struct call){group, RECEIVE, member, count}, NULL, items, stream);
}

const char *ncclGetErrorString(int result)
{
    if (result == REMOTE_ERROR)
        return "the network is down";
    return result == CUDA_FAILED ? "a call of the driver failed" : "invalid argument";
}
