/* `samewise bench latency`: how long a model in this process takes over one batch of requests. The
 * flags, labels and keys are those of `vllm bench latency`. */
#include "cli/bench_engine.h"
#include "cli/bench_samples.h"
#include "cli/commands.h"
#include "flags/engine_flags.h"

struct latency_options {
    int batch_size, warmups, iterations;
    struct bench_options bench;
};

#define OPTION(member) FLAG_FIELD(struct latency_options, member)

static const struct flag latency_flags[] = {
    {"batch-size", OPTION(batch_size), .min = 1, .help = "Requests in a batch"},
    {"num-iters-warmup", OPTION(warmups), .max = 1e6, .help = "Batches to run first"},
    {"num-iters", OPTION(iterations), .min = 1, .max = 1e6, .help = "Batches to time"},
    {0},
};

static void report(bench_samples *latencies, json_t *result)
{
    const double mean = bench_mean(latencies);
    printf("Avg latency: %.6f seconds\n", mean);
    json_object_set_new(result, "avg_latency", json_real(mean));

    json_t *in_order = json_array();
    for (size_t i = 0; i < latencies->count; i++)
        json_array_append_new(in_order, json_real(latencies->items[i]));
    json_object_set_new(result, "latencies", in_order);

    static const char *const percentages[] = {"10", "25", "50", "75", "90", "99"};
    json_t *percentiles = json_object();
    bench_sort(latencies);
    for (size_t i = 0; i < COUNT_OF(percentages); i++) {
        const double seconds = bench_percentile(latencies, strtod(percentages[i], NULL));
        printf("%s%% percentile latency: %.6f seconds\n", percentages[i], seconds);
        json_object_set_new(percentiles, percentages[i], json_real(seconds));
    }
    json_object_set_new(result, "percentiles", percentiles);
}

static bool measure(struct bench_engine *bench, const void *context, json_t *result,
                    struct error *error)
{
    const struct latency_options *options = context;
    bench_samples latencies = {0};
    struct meter meter = meter_start("batches", options->warmups + options->iterations);
    struct bench_round round;
    while (meter.done < meter.total &&
           bench_engine_round(bench, options->batch_size, NULL, &round, error)) {
        if (meter.done++ >= options->warmups)
            array_push(&latencies, round.seconds);
        meter_update(&meter);
    }
    meter_end(&meter);

    const bool ok = meter.done == meter.total;
    if (ok)
        report(&latencies, result);
    array_free(&latencies);
    return ok;
}

int command_bench_latency(int argc, char **argv)
{
    struct latency_options options = {
        .batch_size = 8,
        .warmups = 10,
        .iterations = 30,
        .bench = {.api = {.settings = api_default_settings},
                  .input_length = 32,
                  .output_length = 128,
                  .samples = 1},
    };
    options.bench.api.engine.disable_prefix_caching = true;
    const struct flag_group groups[] = {
        {"Requests", bench_engine_flags, &options.bench},
        {"Workload", latency_flags, &options},
        ENGINE_FLAG_GROUPS(&options.bench.api),
        {0},
    };
    const struct command_line command = {
        .name = "bench latency",
        .summary =
            "Measures how long a model takes over one batch of random requests, with no server.",
        .groups = groups,
        .model = &options.bench.api.model,
    };
    flags_parse_or_exit(&command, argc, argv);
    return bench_engine_run(&options.bench, measure, &options);
}
