/* What `bench throughput` and `bench latency` share: a model in this process, and random requests
 * that go to it as /v1/completions. */
#pragma once

#include "api/call_pool.h"
#include "base/meter.h"
#include "base/random.h"
#include "flags/flags.h"

struct bench_options {
    int input_length, output_length;
    int prefix_length;  /* more tokens before each prompt, the same for all of a round */
    double range_ratio; /* both lengths vary by up to this fraction */
    int samples;        /* answers to each prompt */
    int seed;
    const char *output_json;
    struct api_options api;
};

/* Their values go into a `struct bench_options`. */
extern const struct flag bench_engine_flags[];

struct bench_engine {
    const struct bench_options *options;
    const struct api *api;
    struct call_pool *pool;
    struct random random;
};

/* The figures of a round. The tokens are those that the answers report. */
struct bench_round {
    double seconds;
    int64_t input_tokens, output_tokens;
};

/* Runs `count` requests to their end, with prompts that no earlier round has had. Each is counted
 * on `meter`, which may be NULL. */
bool bench_engine_round(struct bench_engine *bench, int count, struct meter *meter,
                        struct bench_round *round, struct error *error);

/* Prints its figures, and adds them to `result`. */
typedef bool bench_measure(struct bench_engine *bench, const void *context, json_t *result,
                           struct error *error);

/* Loads the model, measures, and writes --output-json. Returns the exit status. */
int bench_engine_run(struct bench_options *options, bench_measure *measure, const void *context);
