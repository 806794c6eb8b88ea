/* Starts other programs. */
#pragma once

#include <spawn.h>

#include "base/array.h"

/* Arguments or variables, which end with NULL. */
typedef ARRAY(const char *) word_array;

/* Runs the program that the first argument names, from the PATH. It has the default of every
 * signal, and a session of its own, which spares it the Ctrl-C that asks a server to drain. Returns
 * 0, or a value of errno. */
int child_spawn(pid_t *child, const char *const *arguments, const char *const *environment,
                const posix_spawn_file_actions_t *actions);
