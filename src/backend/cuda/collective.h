/* Processes whose GPUs exchange 32-bit words through NCCL, which is loaded when it is first asked
 * for. All members must make matching calls in the same order. Exchanges are queued like any other
 * work, so graphs capture them, and their failures are the queue's. */
#pragma once

#include "backend/cuda/gpu.h"

struct collective;

enum {
    COLLECTIVE_NAME_WORDS = 32
};

/* Made by one member, and brought to the others in some other way. */
struct collective_name {
    float words[COLLECTIVE_NAME_WORDS];
};

struct collective *collective_create(struct gpu *gpu, struct error *error);

/* All zeros after a failure. */
struct collective_name collective_make_name(struct collective *collective);

/* Waits for all members. */
void collective_join(struct collective *collective, struct collective_name name, int member,
                     int members);

/* Fails the queue if an exchange has broken down, which would otherwise hold it for ever. */
void collective_check(struct collective *collective);

/* Ends the exchanges that still run. NCCL waits until no graph holds one. Takes NULL too. */
void collective_free(struct collective *collective);

/* `all` is [members][count], and `own` may be its own part of that. */
void collective_gather(struct collective *collective, void *all, const void *own, size_t count);

/* As integers, so that a word which only one member has arrives unchanged. */
void collective_add(struct collective *collective, void *sums, const void *own, size_t count);

void collective_send(struct collective *collective, int member, const void *words, size_t count);
void collective_receive(struct collective *collective, int member, void *words, size_t count);
