/* The random draws and the statistics that the benchmarks share. */
#pragma once

#include <jansson.h>

#include "base/array.h"
#include "base/random.h"

/* A length of at least 1, within `range_ratio` of `length` either way. */
int bench_draw_length(struct random *random, int length, double range_ratio);

/* The most that it can be. */
int bench_longest_length(int length, double range_ratio);

/* Appends `count` token ids to a JSON array. */
void bench_draw_tokens(struct random *random, int count, int vocab_size, json_t *ids);

typedef ARRAY(double) bench_samples;

void bench_sort(bench_samples *samples);

/* These are 0 for no samples. */
double bench_mean(const bench_samples *samples);
double bench_deviation(const bench_samples *samples);

/* Between two samples it interpolates, as NumPy does. */
double bench_percentile(const bench_samples *sorted, double percentile);
