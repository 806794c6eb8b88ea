/* Shows how much of a job is done: a bar on a terminal, and otherwise a log line now and then. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The caller keeps the counts up to date. */
struct meter {
    const char *unit;  /* "requests" */
    int64_t unit_size; /* what counts as one of those */
    bool hidden;

    int64_t total; /* 0 if it is not known */
    int64_t done;
    int64_t skipped; /* of `done`: they took no time, so they do not count in the rate */

    bool on_terminal;
    double started, shown;
};

struct meter meter_start(const char *unit, int64_t total);

/* Cheap unless it is time to show the counts again. */
void meter_update(struct meter *meter);

/* Leaves the terminal at the start of a line. */
void meter_end(struct meter *meter);
