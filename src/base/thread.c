/* Sets a new thread up before it runs. */
#include "base/thread.h"

#include <signal.h>

#include "base/memory.h"

struct start {
    void *(*run)(void *);
    void *context;
};

/* The C library has this locale ready, so it takes no memory. */
locale_t thread_use_c_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void *begin(void *argument)
{
    const struct start start = *(struct start *)argument;
    free(argument);

    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, NULL);
    thread_use_c_locale();
    return start.run(start.context);
}

bool thread_start(pthread_t *thread, void *(*run)(void *), void *context, struct error *error)
{
    struct start *start = memory_alloc(1, sizeof *start);
    *start = (struct start){run, context};
    const int failure = pthread_create(thread, NULL, begin, start);
    if (!failure)
        return true;
    free(start);
    return error_fail(error, ERROR_SYSTEM, "cannot start a thread: %s", strerror(failure));
}
