/* mpirun: whether it started us, and starting it for ranks on this machine. */
#pragma once

#include <sys/types.h>

#include "cluster/world.h"

/* Our place in the job that mpirun started this process for; the count is 0 if it did not. */
struct place launcher_place(void);

/* Whether that job has ranks on other machines. */
bool launcher_spans_hosts(void);

/* Whether the user ran mpirun, and not our server. */
bool launcher_is_the_users(void);

/* Runs `count` copies of `program rank`, with one more variable ("NAME=VALUE"). NULL is this
 * program. They have a session of their own, so that Ctrl-C reaches only us. 0 on failure. */
pid_t launcher_start(const char *program, int count, const char *variable, struct error *error);

/* Whether it has ended. It must not be asked again once it has. */
bool launcher_has_ended(pid_t launcher);

/* Gives the job that long to end by itself, and then ends it. */
void launcher_stop(pid_t launcher, double seconds);
