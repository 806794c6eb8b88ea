/* Ranks that MPI_Comm_spawn starts cannot share memory with their parent in Open MPI 4, and their
 * death would end it too. So the server stays outside the job, and runs mpirun. */
#include "cluster/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/child.h"
#include "base/clock.h"
#include "cluster/joining.h"

enum {
    TERMINATE_SECONDS = 5, /* mpirun takes two to kill ranks that do not answer */
    CHECK_MICROSECONDS = 10000,
};

struct place launcher_place(void)
{
    const char *rank = getenv("OMPI_COMM_WORLD_RANK"), *size = getenv("OMPI_COMM_WORLD_SIZE");
    if (!rank || !size)
        return (struct place){0};
    return (struct place){(int)strtol(rank, NULL, 10), (int)strtol(size, NULL, 10)};
}

bool launcher_spans_hosts(void)
{
    const char *here = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    return here && strtol(here, NULL, 10) < launcher_place().count;
}

bool launcher_is_the_users(void)
{
    return launcher_place().count > 0 && !getenv(INVITATION_VARIABLE);
}

/* The user's own settings come first, and so count. */
static word_array make_environment(const char *variable)
{
    static const char *const defaults[] = {
        "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", /* shared memory */
        "OMPI_MCA_plm=isolated",
        "OMPI_MCA_mpi_yield_when_idle=1", /* the server's threads need the cores now and then */
    };
    word_array words = {0};
    array_push(&words, variable);
    for (char **next = environ; *next; next++)
        array_push(&words, *next);
    for (size_t i = 0; i < COUNT_OF(defaults); i++) {
        char name[64] = {0};
        memcpy(name, defaults[i], strcspn(defaults[i], "="));
        if (!getenv(name))
            array_push(&words, defaults[i]);
    }
    array_push(&words, NULL);
    return words;
}

/* Debian's plain `mpirun` may be another MPI's. */
static int spawn(pid_t *child, const char **arguments, const char *const *environment)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);

    static const char *const names[] = {"mpirun.openmpi", "mpirun"};
    int failure = ENOENT;
    for (size_t i = 0; failure == ENOENT && i < COUNT_OF(names); i++) {
        arguments[0] = names[i];
        failure = child_spawn(child, arguments, environment, &actions);
    }
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

pid_t launcher_start(const char *program, int count, const char *variable, struct error *error)
{
    char path[PATH_MAX];
    program = program ? program : "/proc/self/exe";
    if (!realpath(program, path)) {
        error_set(error, ERROR_SYSTEM, "ranks need the samewise program, at %s: %s", program,
                  strerror(errno));
        return 0;
    }

    struct arena arena = {0};
    const char *arguments[] = {NULL,
                               "--allow-run-as-root",
                               "--oversubscribe",
                               "--bind-to",
                               "none",
                               "-n",
                               arena_format(&arena, "%d", count),
                               path,
                               "rank",
                               NULL};
    word_array environment = make_environment(variable);
    pid_t child = 0;
    const int failure = spawn(&child, arguments, environment.items);
    array_free(&environment);
    arena_free(&arena);
    if (failure)
        error_set(error, ERROR_SYSTEM,
                  "several ranks need Open MPI; install openmpi-bin (mpirun: %s)",
                  strerror(failure));
    return failure ? 0 : child;
}

bool launcher_has_ended(pid_t launcher)
{
    return waitpid(launcher, NULL, WNOHANG) != 0;
}

static bool ends_within(pid_t launcher, double seconds)
{
    for (const double deadline = clock_seconds() + seconds; clock_seconds() < deadline;) {
        if (launcher_has_ended(launcher))
            return true;
        usleep(CHECK_MICROSECONDS);
    }
    return false;
}

void launcher_stop(pid_t launcher, double seconds)
{
    if (ends_within(launcher, seconds))
        return;
    kill(launcher, SIGTERM);
    if (ends_within(launcher, TERMINATE_SECONDS))
        return;
    kill(launcher, SIGKILL);
    waitpid(launcher, NULL, 0);
}
