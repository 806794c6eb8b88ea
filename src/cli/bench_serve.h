/* What the parts of `samewise bench serve` share. Times are in seconds from the start of a run. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "cli/bench_samples.h"

struct bench_request {
    char *body;
    double due; /* it is not sent before then */

    double sent;
    bench_samples chunks; /* when each chunk of tokens came; never empty unless it failed */
    int input_tokens;     /* as the server counts them, where it says */
    int output_tokens;
    char *failure; /* its cause, or NULL */
};

struct bench_run {
    const char *url;
    int max_concurrency;            /* 0 is no limit */
    struct bench_request *requests; /* in the order that they are due */
    int count;
    double duration;
};

/* bench_serve_load.c */

/* The name of the first model that `url` lists. */
const char *bench_fetch_model(const char *url, struct arena *arena, struct error *error);

/* Sends every request, and records how each went. */
void bench_load(struct bench_run *run);

/* bench_serve_report.c */

enum bench_latency {
    BENCH_TTFT,
    BENCH_TPOT,
    BENCH_ITL,
    BENCH_E2EL,
    BENCH_LATENCY_COUNT,
};

/* Which figures to give. Starts as `{0}`; the caller frees `percentiles`. */
struct bench_figures {
    bool latencies[BENCH_LATENCY_COUNT];
    bench_samples percentiles;
};

/* Reads the values of --percentile-metrics and --metric-percentiles. */
bool bench_choose_figures(struct bench_figures *figures, const char *latencies,
                          const char *percentiles, struct error *error);

/* Prints the figures and adds them to `result` under vLLM's keys. Returns how many failed. */
int bench_report(const struct bench_run *run, const struct bench_figures *figures, json_t *result);
