/* Draws requests, runs them through a pool of calls, and times them. */
#include "cli/bench_engine.h"

#include <errno.h>

#include "api/vector/task.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/bench_samples.h"
#include "cli/commands.h"
#include "flags/environment.h"

#define OPTION(member) FLAG_FIELD(struct bench_options, member)

const struct flag bench_engine_flags[] = {
    {"input-len", OPTION(input_length), .min = 1, .max = 1e8, .help = "Tokens in a prompt"},
    {"output-len", OPTION(output_length), .min = 1, .max = 1e8, .help = "Tokens in an answer"},
    {"n", OPTION(samples), .min = 1, .help = "Answers to each prompt"},
    {"seed", OPTION(seed), .help = "Decides the prompts and their lengths"},
    {"disable-detokenize", OPTION(api.skip_tokenizer), .help = "Leave out the making of text"},
    {"output-json", OPTION(output_json), .value_name = "FILE",
     .help = "Write the figures there too"},
    {0},
};

static bool start_request(struct bench_engine *bench, json_t *prefix, struct error *error)
{
    const struct bench_options *options = bench->options;
    const int input =
        bench_draw_length(&bench->random, options->input_length, options->range_ratio);
    const int output =
        bench_draw_length(&bench->random, options->output_length, options->range_ratio);
    json_t *prompt = json_copy(prefix);
    bench_draw_tokens(&bench->random, input, engine_vocab_size(bench->api->engine), prompt);

    json_t *body = json_pack("{s:o, s:i, s:i, s:b}", "prompt", prompt, "n", options->samples,
                             "max_tokens", output, "ignore_eos", true);
    char *text = json_dumps(body, JSON_COMPACT);
    const bool ok = call_pool_start(
        bench->pool, (struct call_request){ENDPOINT_COMPLETIONS, str_from(text)}, NULL, error);
    free(text);
    json_decref(body);
    return ok;
}

static bool count_tokens(const struct call_result *call, struct bench_round *round,
                         struct error *error)
{
    if (call->error.kind != ERROR_NONE)
        return error_fail(error, call->error.kind, "%s", call->error.message);

    json_t *answer = json_loadb(call->answer.data, call->answer.size, JSON_ALLOW_NUL, NULL);
    const json_t *usage = json_object_get(answer, "usage");
    round->input_tokens += json_integer_value(json_object_get(usage, "prompt_tokens"));
    round->output_tokens += json_integer_value(json_object_get(usage, "completion_tokens"));
    json_decref(answer);
    return true;
}

bool bench_engine_round(struct bench_engine *bench, int count, struct meter *meter,
                        struct bench_round *round, struct error *error)
{
    json_t *prefix = json_array();
    bench_draw_tokens(&bench->random, bench->options->prefix_length,
                      engine_vocab_size(bench->api->engine), prefix);

    *round = (struct bench_round){0};
    const double start = clock_seconds();
    bool ok = true;
    for (int started = 0, finished = 0; ok && finished < count;) {
        const struct call_result *call;
        if (started < count && call_pool_has_room(bench->pool)) {
            ok = start_request(bench, prefix, error);
            started++;
        } else if ((call = call_pool_take(bench->pool))) {
            ok = count_tokens(call, round, error);
            finished++;
        } else {
            call_pool_wait(bench->pool, -1);
        }
        if (meter) {
            meter->done = finished;
            meter_update(meter);
        }
    }
    round->seconds = clock_seconds() - start;
    json_decref(prefix);
    return ok;
}

static bool check_lengths(const struct bench_options *options, const struct api *api,
                          struct error *error)
{
    const int longest = options->prefix_length +
                        bench_longest_length(options->input_length, options->range_ratio) +
                        bench_longest_length(options->output_length, options->range_ratio);
    const int context = engine_max_model_len(api->engine);
    return longest <= context || error_fail(error, ERROR_INVALID,
                                            "a prompt and its answer may come to %d tokens, but "
                                            "the context is %d: lower --input-len or --output-len",
                                            longest, context);
}

static bool measure_and_save(struct bench_engine *bench, bench_measure *measure,
                             const void *context, struct error *error)
{
    const char *path = bench->options->output_json;
    json_t *result = json_object();
    json_object_set_new(result, "model_id", json_string(bench->api->model));
    if (measure(bench, context, result, error) && path &&
        json_dump_file(result, path, JSON_INDENT(4)) != 0)
        error_set(error, ERROR_SYSTEM, "%s: %s", path, strerror(errno));
    json_decref(result);
    return error->kind == ERROR_NONE;
}

int bench_engine_run(struct bench_options *options, bench_measure *measure, const void *context)
{
    commands_follow_if_a_rank(&options->api);

    /* Sampling is plain, as in vLLM's benchmarks, whatever the model's own defaults are. */
    if (strcmp(options->api.settings.generation_config, "auto") == 0)
        options->api.settings.generation_config = "vllm";

    struct error error = {0};
    struct api *api =
        environment_apply(&options->api, &error) ? api_create(&options->api, &error) : NULL;
    struct bench_engine bench = {options, api, .random = {options->seed}};
    if (api && vector_task_check_endpoint(api, ENDPOINT_COMPLETIONS, &error) &&
        check_lengths(options, api, &error))
        bench.pool = call_pool_create(api, &options->api.engine, &error);

    const bool ok = bench.pool && measure_and_save(&bench, measure, context, &error);
    if (bench.pool)
        call_pool_free(bench.pool);
    if (api)
        api_free(api);
    if (!ok)
        log_error("%s", error.message);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
