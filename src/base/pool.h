/* The compute threads. They flush denormal floats to zero, as the bfloat16 instructions do, so
 * that every instruction set gives the same bits. Idle threads spin briefly and then sleep. */
#pragma once

#include <stddef.h>

#include "base/error.h"

struct pool;

/* `thread` is in [0, threads), for per-thread scratch memory. */
typedef void pool_task(void *context, int task, int thread);

/* The caller of pool_run counts as one of the threads. */
struct pool *pool_create(int threads, struct error *error);
void pool_free(struct pool *pool);

int pool_threads(const struct pool *pool);

/* Runs tasks [0, count) and returns when all are done; one caller at a time. Each thread takes a
 * contiguous share in rising order, so a task may prefetch for the next. A thread that finishes
 * early takes from the end of another's share, and one that never wakes holds nobody up. One that
 * loses its core within a task finishes it on another. */
void pool_run(struct pool *pool, int count, pool_task *task, void *context);

/* Memory that a job will read, with an even part for each of its tasks. */
struct pool_reads {
    const char *start;
    size_t bytes;
    int tasks;
};

/* Names those of a job that will come after the next. Until this is called again, threads that have
 * to wait fetch the start of their shares, so that memory is not idle between jobs. */
void pool_foretell(struct pool *pool, struct pool_reads reads);
