/* Counts values by their size, as Prometheus does. Owns no memory, so assignment copies it. */
#pragma once

#include <stdint.h>

enum {
    MAX_HISTOGRAM_BOUNDS = 31
};

struct histogram {
    const double *bounds; /* rising; they outlive the histogram */
    int bound_count;

    /* [i] is for values up to bounds[i] that no earlier one took, and the next for the rest. */
    uint64_t counts[MAX_HISTOGRAM_BOUNDS + 1];
    double sum;
};

/* An empty histogram over an array of bounds. */
#define HISTOGRAM_OF(array) ((struct histogram){array, sizeof(array) / sizeof((array)[0])})

static inline void histogram_add(struct histogram *histogram, double value)
{
    int bucket = 0;
    while (bucket < histogram->bound_count && value > histogram->bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum += value;
}
