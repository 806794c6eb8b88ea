/* Shows how far a download is: a bar on a terminal, and otherwise a log line now and then. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts with its first four fields set. */
struct progress {
    const char *name;
    int64_t total, resumed_at;
    bool hidden;

    bool on_terminal;
    double started, shown;
};

void progress_start(struct progress *progress);
void progress_update(struct progress *progress, int64_t done);

/* Leaves the terminal at the start of a line. */
void progress_end(struct progress *progress, int64_t done);
