/* The monotonic clock. */
#pragma once

#include <sys/time.h>
#include <time.h>

static inline double clock_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A duration, as libevent takes it. */
static inline struct timeval clock_interval(double seconds)
{
    const long long microseconds = (long long)(1e6 * seconds);
    return (struct timeval){microseconds / 1000000, microseconds % 1000000};
}
