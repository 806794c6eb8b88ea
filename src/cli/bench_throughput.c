/* `samewise bench throughput`: how fast a model in this process gets through many requests. The
 * flags, labels and keys are those of `vllm bench throughput`. */
#include "cli/bench_engine.h"
#include "cli/commands.h"
#include "flags/engine_flags.h"

struct throughput_options {
    const char *dataset, *backend;
    int num_prompts, num_warmups;
    struct bench_options bench;
};

#define OPTION(member) FLAG_FIELD(struct throughput_options, member)

static const struct flag throughput_flags[] = {
    {"num-prompts", OPTION(num_prompts), .min = 1, .help = "Requests to time"},
    {"num-warmups", OPTION(num_warmups), .help = "Requests to run before those"},
    {"dataset-name", OPTION(dataset), .choices = "random", .help = "Where prompts come from"},
    {"backend", OPTION(backend), .choices = "vllm", .help = "Accepted for vLLM's scripts"},
    {"random-input-len", OPTION(bench.input_length), .min = 1, .max = 1e8,
     .help = "The same as --input-len"},
    {"random-output-len", OPTION(bench.output_length), .min = 1, .max = 1e8,
     .help = "The same as --output-len"},
    {"random-range-ratio", OPTION(bench.range_ratio), .max = 1,
     .help = "Vary both lengths by up to this fraction"},
    {"random-prefix-len", OPTION(bench.prefix_length), .max = 1e8,
     .help = "More tokens before each prompt, the same for all"},
    {"prefix-len", OPTION(bench.prefix_length), .max = 1e8,
     .help = "The same as --random-prefix-len"},
    {0},
};

static bool run_shown(struct bench_engine *bench, int count, const char *unit,
                      struct bench_round *round, struct error *error)
{
    struct meter meter = meter_start(unit, count);
    const bool ok = bench_engine_round(bench, count, &meter, round, error);
    meter_end(&meter);
    return ok;
}

static bool measure(struct bench_engine *bench, const void *context, json_t *result,
                    struct error *error)
{
    const struct throughput_options *options = context;
    struct bench_round round;
    if (options->num_warmups > 0 &&
        !run_shown(bench, options->num_warmups, "warm-up requests", &round, error))
        return false;
    if (!run_shown(bench, options->num_prompts, "requests", &round, error))
        return false;

    const int64_t tokens = round.input_tokens + round.output_tokens;
    const double request_rate = options->num_prompts / round.seconds;
    const double token_rate = (double)tokens / round.seconds;
    printf("Throughput: %.2f requests/s, %.2f total tokens/s, %.2f output tokens/s\n", request_rate,
           token_rate, (double)round.output_tokens / round.seconds);
    printf("Total num prompt tokens:  %lld\n", (long long)round.input_tokens);
    printf("Total num output tokens:  %lld\n", (long long)round.output_tokens);

    json_object_set_new(result, "elapsed_time", json_real(round.seconds));
    json_object_set_new(result, "num_requests", json_integer(options->num_prompts));
    json_object_set_new(result, "total_num_tokens", json_integer(tokens));
    json_object_set_new(result, "requests_per_second", json_real(request_rate));
    json_object_set_new(result, "tokens_per_second", json_real(token_rate));
    return true;
}

int command_bench_throughput(int argc, char **argv)
{
    struct throughput_options options = {
        .dataset = "random",
        .num_prompts = 1000,
        .bench = {.api = {.settings = api_default_settings},
                  .input_length = 1024,
                  .output_length = 128,
                  .samples = 1},
    };
    const struct flag_group groups[] = {
        {"Requests", bench_engine_flags, &options.bench},
        {"Workload", throughput_flags, &options},
        ENGINE_FLAG_GROUPS(&options.bench.api),
        {0},
    };
    const struct command_line command = {
        .name = "bench throughput",
        .summary = "Measures how fast a model gets through many random requests, with no server.",
        .groups = groups,
        .model = &options.bench.api.model,
    };
    flags_parse_or_exit(&command, argc, argv);
    return bench_engine_run(&options.bench, measure, &options);
}
