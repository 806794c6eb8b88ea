/* The CPU and memory that this process may use. */
#pragma once

#include <stddef.h>

#include "base/str.h"

/* Physical cores within the affinity mask, capped by the cgroup's CPU quota. At least 1. */
int machine_cores(void);

/* Binds the calling thread, and those that it starts, to one of `count` equal runs of those cores.
 * hwloc orders cores by NUMA node, so a run spans as few nodes as it can, and the memory that it
 * touches first lies there. Returns the run's share of `machine_cores`. With too few cores to go
 * round it binds nothing. */
int machine_take_cores(int index, int count);

/* Bytes that can still be taken without swapping or passing the cgroup's limit. */
size_t machine_free_memory(void);

/* Asks, before work that takes up to `bytes` of heap, whether they are free and the system would
 * give them, so that the work can be refused where it would have ended the process. It reserves
 * nothing. Less than a few MiB always passes, at no cost. */
bool machine_check_room(size_t bytes, struct error *error);

/* Raises the limit on open files, which is usually only 1,024, as far as it goes. Returns it. */
int machine_take_descriptors(void);

/* Up to 256 bytes that nobody can guess. Aborts if the system gives none. */
void machine_random(void *bytes, size_t size);

/* Appends the processor's marketing name. */
void machine_cpu_name(struct buffer *name);

/* The tightest limits on a process; INFINITY where there is none. */
struct cgroup_limits {
    double cores;
    double free_memory;
};

/* `membership` is the text of /proc/self/cgroup, and `mount` is /sys/fs/cgroup. Reads versions 1
 * and 2, from the process's own group up to the root. */
struct cgroup_limits machine_cgroup_limits(const char *membership, const char *mount);
