/* A library for LD_PRELOAD that makes chosen calls of the C library fail. A test gives its orders,
 * also while the program runs, in the file that FAULTS_FILE names; see faults.py. */
#pragma once

#include <stdbool.h>

enum fault_kind {
    FAULT_ALLOCATION = 1,
    FAULT_READ, /* or an open or a look, of a file in the chosen folder */
    FAULT_WRITE,
    FAULT_THREAD,
};

enum fault_manner {
    FAULT_NONE,
    FAULT_ERROR,
    FAULT_SHORT, /* a read or write moves only some of its bytes */
    FAULT_END,   /* a read finds that the file has ended */
    FAULT_KILL,
};

/* Counts a call, and returns what is to become of it. With FAULT_ERROR it has set errno. `path` is
 * NULL unless the call is about a file. */
enum fault_manner faults_meet(enum fault_kind kind, const char *path);
enum fault_manner faults_meet_descriptor(enum fault_kind kind, int descriptor);

/* Whether such calls on the descriptor are counted. */
bool faults_watch(enum fault_kind kind, int descriptor);
