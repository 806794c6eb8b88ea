/* A benchmark's figures, with the definitions, labels and keys of `vllm bench serve`. */
#include <math.h>
#include <stdio.h>

#include "cli/bench_serve.h"

enum {
    TABLE_WIDTH = 50,
    MAX_CAUSES_SHOWN = 10,
};

static const struct {
    const char *key, *name, *title;
} latency_names[BENCH_LATENCY_COUNT] = {
    [BENCH_TTFT] = {"ttft", "TTFT", "Time to First Token"},
    [BENCH_TPOT] = {"tpot", "TPOT", "Time per Output Token (excl. 1st token)"},
    [BENCH_ITL] = {"itl", "ITL", "Inter-token Latency"},
    [BENCH_E2EL] = {"e2el", "E2EL", "End-to-end Latency"},
};

bool bench_choose_figures(struct bench_figures *figures, const char *latencies,
                          const char *percentiles, struct error *error)
{
    for (struct str item; (item = str_next_item(&latencies)).size > 0;) {
        int i = 0;
        while (i < BENCH_LATENCY_COUNT && !str_equal(item, str_from(latency_names[i].key)))
            i++;
        if (i == BENCH_LATENCY_COUNT)
            return error_fail(error, ERROR_INVALID,
                              "--percentile-metrics takes ttft, tpot, itl and e2el, not '%.*s'",
                              STR_ARGS(item));
        figures->latencies[i] = true;
    }

    for (struct str item; (item = str_next_item(&percentiles)).size > 0;) {
        char *end;
        double percentile = strtod(item.data, &end);
        if (end != item.data + item.size || !(percentile >= 0 && percentile <= 100))
            return error_fail(error, ERROR_INVALID,
                              "--metric-percentiles takes numbers from 0 to 100, not '%.*s'",
                              STR_ARGS(item));
        array_push(&figures->percentiles, percentile);
    }
    return true;
}

/* What the requests that succeeded add up to. */
struct totals {
    int completed;
    int64_t input_tokens, output_tokens;
    bench_samples latencies[BENCH_LATENCY_COUNT]; /* in milliseconds */
    bench_samples starts, ends, chunks;
};

static void add_request(struct totals *totals, const struct bench_request *request)
{
    const double *chunks = request->chunks.items;
    double last = array_last(&request->chunks);
    totals->completed++;
    totals->input_tokens += request->input_tokens;
    totals->output_tokens += request->output_tokens;
    array_push(&totals->starts, request->sent);
    array_push(&totals->ends, last);

    array_push(&totals->latencies[BENCH_TTFT], 1000 * (chunks[0] - request->sent));
    array_push(&totals->latencies[BENCH_E2EL], 1000 * (last - request->sent));
    if (request->output_tokens > 1)
        array_push(&totals->latencies[BENCH_TPOT],
                   1000 * (last - chunks[0]) / (request->output_tokens - 1));
    for (size_t i = 0; i < request->chunks.count; i++) {
        array_push(&totals->chunks, chunks[i]);
        if (i > 0)
            array_push(&totals->latencies[BENCH_ITL], 1000 * (chunks[i] - chunks[i - 1]));
    }
}

static int64_t peak_concurrency(struct totals *totals)
{
    int64_t peak = 0;
    bench_sort(&totals->ends);
    for (size_t started = 0, ended = 0; started < totals->starts.count; started++) {
        while (ended < started && totals->ends.items[ended] <= totals->starts.items[started])
            ended++;
        peak = MAX_OF(peak, (int64_t)(started + 1 - ended));
    }
    return peak;
}

/* The most chunks in any whole second, counted from the first request. */
static double peak_chunk_rate(struct totals *totals)
{
    size_t peak = 0;
    bench_sort(&totals->chunks);
    const double *chunks = totals->chunks.items;
    for (size_t i = 0, first = 0; totals->starts.count > 0 && i < totals->chunks.count; i++) {
        double origin = totals->starts.items[0];
        if (floor(chunks[i] - origin) > floor(chunks[first] - origin))
            first = i;
        peak = MAX_OF(peak, i + 1 - first);
    }
    return (double)peak;
}

static void print_heading(const char *title, char fill)
{
    char line[TABLE_WIDTH + 1] = {0};
    size_t size = strlen(title);
    memset(line, fill, TABLE_WIDTH);
    for (size_t i = 0; i < size; i++)
        line[(TABLE_WIDTH - size) / 2 + i] = title[i];
    puts(line);
}

static void report_count(json_t *result, const char *key, const char *label, int64_t count)
{
    printf("%-40s %lld\n", label, (long long)count);
    json_object_set_new(result, key, json_integer(count));
}

static void report_real(json_t *result, const char *key, const char *label, double value)
{
    printf("%-40s %.2f\n", label, value);
    json_object_set_new(result, key, json_real(value));
}

/* `statistic` is "Mean" or "P99", and in lower case it begins the key. */
static void report_statistic(json_t *result, enum bench_latency latency, const char *statistic,
                             double value)
{
    char key[64];
    char label[64];
    snprintf(key, sizeof key, "%s_%s_ms", statistic, latency_names[latency].key);
    snprintf(label, sizeof label, "%s %s (ms):", statistic, latency_names[latency].name);
    key[0] += 'a' - 'A';
    report_real(result, key, label, value);
}

static void report_latency(json_t *result, enum bench_latency latency, bench_samples *samples,
                           const bench_samples *percentiles)
{
    bench_sort(samples);
    print_heading(latency_names[latency].title, '-');
    report_statistic(result, latency, "Mean", bench_mean(samples));
    report_statistic(result, latency, "Median", bench_percentile(samples, 50));
    report_statistic(result, latency, "Std", bench_deviation(samples));
    for (size_t i = 0; i < percentiles->count; i++) {
        char name[32];
        snprintf(name, sizeof name, "P%.10g", percentiles->items[i]);
        report_statistic(result, latency, name, bench_percentile(samples, percentiles->items[i]));
    }
}

static void report_totals(json_t *result, const struct bench_run *run, struct totals *totals)
{
    double seconds = run->duration;
    double input = (double)totals->input_tokens;
    double output = (double)totals->output_tokens;
    report_count(result, "completed", "Successful requests:", totals->completed);
    report_count(result, "failed", "Failed requests:", run->count - totals->completed);
    report_real(result, "duration", "Benchmark duration (s):", seconds);
    report_count(result, "total_input_tokens", "Total input tokens:", totals->input_tokens);
    report_count(result, "total_output_tokens", "Total generated tokens:", totals->output_tokens);
    report_real(result, "request_throughput",
                "Request throughput (req/s):", totals->completed / seconds);
    report_real(result, "output_throughput", "Output token throughput (tok/s):", output / seconds);
    report_real(result, "max_output_tokens_per_s",
                "Peak output token throughput (tok/s):", peak_chunk_rate(totals));
    report_count(result, "max_concurrent_requests",
                 "Peak concurrent requests:", peak_concurrency(totals));
    report_real(result, "total_token_throughput",
                "Total token throughput (tok/s):", (input + output) / seconds);
    json_object_set_new(result, "request_goodput", json_null());
}

static void print_failures(const struct bench_run *run)
{
    json_t *counts = json_object();
    for (int i = 0; i < run->count; i++) {
        const char *cause = run->requests[i].failure;
        json_int_t count = cause ? json_integer_value(json_object_get(counts, cause)) : 0;
        if (cause && (count > 0 || json_object_size(counts) < MAX_CAUSES_SHOWN))
            json_object_set_new(counts, cause, json_integer(count + 1));
    }

    const char *cause;
    json_t *count;
    fflush(stdout);
    json_object_foreach (counts, cause, count)
        fprintf(stderr, "%lld failed: %s\n", (long long)json_integer_value(count), cause);
    json_decref(counts);
}

int bench_report(const struct bench_run *run, const struct bench_figures *figures, json_t *result)
{
    struct totals totals = {0};
    for (int i = 0; i < run->count; i++)
        if (!run->requests[i].failure)
            add_request(&totals, &run->requests[i]);

    print_heading(" Serving Benchmark Result ", '=');
    report_totals(result, run, &totals);
    for (int i = 0; i < BENCH_LATENCY_COUNT; i++) {
        if (figures->latencies[i])
            report_latency(result, i, &totals.latencies[i], &figures->percentiles);
        array_free(&totals.latencies[i]);
    }
    print_heading("", '=');
    print_failures(run);

    array_free(&totals.starts);
    array_free(&totals.ends);
    array_free(&totals.chunks);
    return run->count - totals.completed;
}
