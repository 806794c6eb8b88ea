/* When the system gives a busy thread's core to another process, all that wait for that thread
 * stand still for a time slice, though their own cores are idle. So one of them pulls it over. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/* One for each thread that others may wait for. Starts as `{0}`. */
struct duty {
    atomic_int state;
    pthread_t thread;
    int core;                     /* on which it began */
    double checked_at, used_then; /* the time, and the thread's share of it */
};

/* The thread itself calls these around its work. The second returns whether it was pulled. */
void rescue_begin_duty(struct duty *duty);
bool rescue_end_duty(struct duty *duty);

/* To be called again and again by threads that wait. If the duty's thread has not run since an
 * earlier call, it moves to the caller's core, and this returns the core that it left; otherwise
 * -1. The caller should then yield, or leave. The thread gets back the affinity that it had. */
int rescue_pull(struct duty *duty);

/* Moves the calling thread, if it is allowed there. */
void rescue_go_to(int core);
