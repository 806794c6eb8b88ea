/* What probe_sound and probe_video share. */
#pragma once

#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "base/str.h"

/* With no byte to spare, so that a sanitizer sees any read past the end. */
static inline struct str read_whole(const char *path)
{
    struct stat facts;
    FILE *file = fopen(path, "rb");
    assert(file);
    fstat(fileno(file), &facts);
    char *bytes = memory_alloc(facts.st_size, 1);
    const size_t size = fread(bytes, 1, facts.st_size, file);
    fclose(file);
    return (struct str){bytes, size};
}

static inline FILE *open_output(const char *input)
{
    char path[4096];
    snprintf(path, sizeof path, "%s.out", input);
    FILE *file = fopen(path, "wb");
    assert(file);
    return file;
}

/* False if there is none. */
static inline bool print_error(const struct error *error)
{
    static const char *const kinds[ERROR_SYSTEM + 1] = {
        [ERROR_INVALID] = "invalid",     [ERROR_UNSUPPORTED] = "unsupported",
        [ERROR_TOO_LARGE] = "too large", [ERROR_UNAVAILABLE] = "unavailable",
        [ERROR_SYSTEM] = "system",
    };
    if (error->kind != ERROR_NONE)
        printf("%s: %s\n", kinds[error->kind], error->message);
    return error->kind != ERROR_NONE;
}

static atomic_bool alarm_has_rung;

static inline void ring(int number)
{
    alarm_has_rung = true;
}

static inline const atomic_bool *cancel_after(double seconds)
{
    const long microseconds = (long)(seconds * 1e6);
    const struct itimerval timer = {.it_value = {microseconds / 1000000, microseconds % 1000000}};
    signal(SIGALRM, ring);
    setitimer(ITIMER_REAL, &timer, NULL);
    alarm_has_rung = microseconds == 0;
    return &alarm_has_rung;
}

static inline int count_descriptors(void)
{
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

/* No child, alive or not, and no more descriptors than at the start. */
static inline void assert_nothing_is_left(int descriptors)
{
    const pid_t child = waitpid(-1, NULL, WNOHANG);
    assert(child < 0 && count_descriptors() == descriptors);
}
