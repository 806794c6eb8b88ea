/* posix_spawn, with the attributes that all our children have. */
#include "base/child.h"

#include <signal.h>

int child_spawn(pid_t *child, const char *const *arguments, const char *const *environment,
                const posix_spawn_file_actions_t *actions)
{
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);

    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);

    const int failure = posix_spawnp(child, arguments[0], actions, &attributes,
                                     (char *const *)arguments, (char *const *)environment);
    posix_spawnattr_destroy(&attributes);
    return failure;
}
