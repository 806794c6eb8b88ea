/* Draws lengths and prompts, and sums up samples. */
#include "cli/bench_samples.h"

#include <math.h>

int bench_longest_length(int length, double range_ratio)
{
    return (int)ceil(length * (1 + range_ratio));
}

int bench_draw_length(struct random *random, int length, double range_ratio)
{
    int low = MAX_OF(1, (int)floor(length * (1 - range_ratio)));
    return low + random_below(random, bench_longest_length(length, range_ratio) - low + 1);
}

void bench_draw_tokens(struct random *random, int count, int vocab_size, json_t *ids)
{
    for (int i = 0; i < count; i++)
        json_array_append_new(ids, json_integer(random_below(random, vocab_size)));
}

static int compare_samples(const void *a, const void *b)
{
    double left = *(const double *)a;
    double right = *(const double *)b;
    return (left > right) - (left < right);
}

void bench_sort(bench_samples *samples)
{
    if (samples->count > 0)
        qsort(samples->items, samples->count, sizeof *samples->items, compare_samples);
}

double bench_mean(const bench_samples *samples)
{
    double mean = 0;
    for (size_t i = 0; i < samples->count; i++)
        mean += samples->items[i] / (double)samples->count;
    return mean;
}

double bench_deviation(const bench_samples *samples)
{
    const double mean = bench_mean(samples);
    double variance = 0;
    for (size_t i = 0; i < samples->count; i++)
        variance += pow(samples->items[i] - mean, 2) / (double)samples->count;
    return sqrt(variance);
}

double bench_percentile(const bench_samples *sorted, double percentile)
{
    if (sorted->count == 0)
        return 0;
    double rank = percentile / 100 * (double)(sorted->count - 1);
    double below = sorted->items[(size_t)floor(rank)];
    return below + (rank - floor(rank)) * (sorted->items[(size_t)ceil(rank)] - below);
}
