/* `samewise bench serve`: draws a workload from the flags, runs it, and saves the result. */
#include "cli/bench_serve.h"

#include <curl/curl.h>
#include <errno.h>
#include <math.h>
#include <time.h>

#include "cli/commands.h"
#include "flags/flags.h"

enum {
    SMALLEST_VOCABULARY = 256,
    MAX_INPUT_TOKENS = 250000000, /* all the bodies are written before the clock starts */
};

struct options {
    const char *base_url, *host, *backend, *endpoint, *model;
    int port;
    struct text_list adapters;
    const char *assignment;

    const char *dataset;
    int num_prompts, input_length, output_length, max_concurrency, seed;
    double range_ratio, request_rate, temperature;
    bool ignore_eos;

    const char *latencies, *percentiles, *result_filename;
    bool save_result;
};

#define OPTION(member) FLAG_FIELD(struct options, member)

static const struct flag server_flags[] = {
    {"base-url", OPTION(base_url), .value_name = "URL",
     .help = "The server, in place of --host and --port"},
    {"host", OPTION(host), .help = "The server's host"},
    {"port", OPTION(port), .min = 1, .max = 65535, .help = "The server's port"},
    {"backend", OPTION(backend), .choices = "openai|vllm|openai-chat",
     .default_text = "the endpoint's", .help = "Whether to send completions or chats"},
    {"endpoint", OPTION(endpoint), .value_name = "PATH", .default_text = "/v1/completions",
     .help = "Where to send requests"},
    {"model", OPTION(model), .default_text = "the server's first", .help = "The model to ask for"},
    {"lora-modules", OPTION(adapters), .value_name = "NAME",
     .help = "Adapters to ask for in its place, one for each request"},
    {"lora-assignment", OPTION(assignment), .choices = "random|round-robin",
     .help = "How requests get their adapters"},
    {0},
};

static const struct flag workload_flags[] = {
    {"dataset-name", OPTION(dataset), .choices = "random", .help = "Where prompts come from"},
    {"num-prompts", OPTION(num_prompts), .min = 1, .max = 1e6, .help = "Requests to send"},
    {"random-input-len", OPTION(input_length), .min = 1, .max = 1e8, .help = "Tokens in a prompt"},
    {"random-output-len", OPTION(output_length), .min = 1, .max = 1e8, .help = "Tokens to ask for"},
    {"random-range-ratio", OPTION(range_ratio), .max = 1,
     .help = "Vary both lengths by up to this fraction"},
    {"request-rate", OPTION(request_rate), .min = 1e-6,
     .help = "Requests a second, at random times; inf sends all at once"},
    {"max-concurrency", OPTION(max_concurrency), .min = 1, .default_text = "no limit",
     .help = "Requests in flight at most"},
    {"ignore-eos", OPTION(ignore_eos), .help = "Have the server generate every token asked for"},
    {"temperature", OPTION(temperature), .max = 1000, .default_text = "the server's",
     .help = "Sampling temperature; 0 is greedy"},
    {"seed", OPTION(seed), .help = "Decides the prompts, their lengths and their times"},
    {0},
};

static const struct flag result_flags[] = {
    {"percentile-metrics", OPTION(latencies), .value_name = "LIST", .help = "Latencies to report"},
    {"metric-percentiles", OPTION(percentiles), .value_name = "LIST",
     .help = "Percentiles to report, such as 50,90,99.9"},
    {"save-result", OPTION(save_result), .help = "Write the figures to a JSON file"},
    {"result-filename", OPTION(result_filename), .value_name = "PATH",
     .help = "The file to write; implies --save-result"},
    {0},
};

static bool is_chat(const struct options *options)
{
    return strcmp(options->backend, "openai-chat") == 0;
}

/* Fills in what follows from other flags, and refuses what cannot work. */
static bool complete_options(struct options *options, struct arena *arena, struct error *error)
{
    if (!options->endpoint)
        options->endpoint =
            options->backend && is_chat(options) ? "/v1/chat/completions" : "/v1/completions";
    bool chat_endpoint = str_ends_with(str_from(options->endpoint), STR("chat/completions"));
    if (!options->backend)
        options->backend = chat_endpoint ? "openai-chat" : "openai";
    if (options->endpoint[0] != '/')
        return error_fail(error, ERROR_INVALID, "--endpoint must start with /");
    if (is_chat(options) != chat_endpoint)
        return error_fail(error, ERROR_INVALID, "--backend %s does not go with --endpoint %s",
                          options->backend, options->endpoint);

    if (!options->base_url) {
        bool bare_ipv6 = strchr(options->host, ':') && options->host[0] != '[';
        options->base_url = arena_format(arena, bare_ipv6 ? "http://[%s]:%d" : "http://%s:%d",
                                         options->host, options->port);
    }
    struct str url = str_from(options->base_url);
    if (!str_starts_with(url, STR("http://")) && !str_starts_with(url, STR("https://")))
        return error_fail(error, ERROR_INVALID, "--base-url must start with http:// or https://");

    /* OpenAI's clients take a base URL that ends with /v1, so people bring that one. */
    url.size -= str_ends_with(url, STR("/"));
    if (str_ends_with(url, STR("/v1")) && str_starts_with(str_from(options->endpoint), STR("/v1/")))
        url.size -= strlen("/v1");
    options->base_url = arena_copy(arena, url).data;

    for (int i = 0; i < options->adapters.count; i++) {
        json_t *name = json_string(options->adapters.items[i]);
        if (!name)
            return error_fail(error, ERROR_MALFORMED, "--lora-modules is not UTF-8");
        json_decref(name);
    }
    if ((int64_t)options->num_prompts * options->input_length > MAX_INPUT_TOKENS)
        return error_fail(error, ERROR_TOO_LARGE,
                          "--num-prompts times --random-input-len must be at most %d",
                          MAX_INPUT_TOKENS);
    return true;
}

/* A chat takes no token ids. A letter after a space is one token in the usual vocabularies. */
static json_t *draw_messages(struct random *random, int count)
{
    struct buffer text = {0};
    for (int i = 0; i < count; i++)
        buffer_format(&text, i > 0 ? " %c" : "%c", 'a' + random_below(random, 26));
    json_t *messages = json_pack("[{ssss}]", "role", "user", "content", text.data);
    buffer_free(&text);
    return messages;
}

/* Adapters are drawn apart from the prompts, which so stay those of a run without them. */
static const char *choose_model(const struct options *options, int index)
{
    const struct text_list *adapters = &options->adapters;
    if (adapters->count == 0)
        return options->model;
    const bool in_turn = strcmp(options->assignment, "round-robin") == 0;
    const uint64_t choice = in_turn ? (uint64_t)index : random_at(~(uint64_t)options->seed, index);
    return adapters->items[choice % adapters->count];
}

static void draw_request(const struct options *options, const char *model, struct random *random,
                         struct bench_request *request)
{
    int input = bench_draw_length(random, options->input_length, options->range_ratio);
    int output = bench_draw_length(random, options->output_length, options->range_ratio);
    json_t *body = json_pack("{sssbs{sb}}", "model", model, "stream", true, "stream_options",
                             "include_usage", true);
    if (is_chat(options)) {
        json_object_set_new(body, "messages", draw_messages(random, input));
        json_object_set_new(body, "max_completion_tokens", json_integer(output));
    } else {
        json_t *ids = json_array();
        bench_draw_tokens(random, input, SMALLEST_VOCABULARY, ids);
        json_object_set_new(body, "prompt", ids);
        json_object_set_new(body, "max_tokens", json_integer(output));
        json_object_set_new(body, "repetition_penalty", json_real(1)); /* as vLLM's client does */
    }
    if (options->ignore_eos)
        json_object_set_new(body, "ignore_eos", json_true());
    if (options->temperature >= 0)
        json_object_set_new(body, "temperature", json_real(options->temperature));

    request->input_tokens = input;
    request->body = json_dumps(body, JSON_COMPACT);
    json_decref(body);
}

/* Arrivals are a Poisson process, stretched as vLLM's is so that the last is due on time. */
static struct bench_request *draw_requests(const struct options *options)
{
    int count = options->num_prompts;
    struct bench_request *requests = memory_alloc(count, sizeof *requests);
    struct random random = {options->seed};
    double elapsed = 0;
    for (int i = 0; i < count; i++) {
        elapsed -= log1p(-random_unit(&random));
        requests[i].due = elapsed;
        draw_request(options, choose_model(options, i), &random, &requests[i]);
    }
    for (int i = 0; i < count; i++)
        requests[i].due *= count / options->request_rate / elapsed;
    return requests;
}

static json_t *describe_run(const struct options *options, const char *date)
{
    int limit = options->max_concurrency;
    double rate = options->request_rate;
    return json_pack("{sssssssisoso}", "date", date, "backend", options->backend, "model_id",
                     options->model, "num_prompts", options->num_prompts, "request_rate",
                     isinf(rate) ? json_string("inf") : json_real(rate), "max_concurrency",
                     limit > 0 ? json_integer(limit) : json_null());
}

static const char *result_path(const struct options *options, const char *date, struct arena *arena)
{
    if (options->result_filename)
        return options->result_filename;

    int limit = options->max_concurrency;
    double rate = options->request_rate;
    const char *slash = strrchr(options->model, '/');
    return arena_format(arena, "%s-%g%sqps%s-%s-%s.json", options->backend, rate,
                        isfinite(rate) && rate == floor(rate) ? ".0" : "",
                        limit > 0 ? arena_format(arena, "-concurrency%d", limit) : "",
                        slash ? slash + 1 : options->model, date);
}

static bool measure(const struct options *options, const struct bench_figures *figures,
                    struct arena *arena, struct error *error)
{
    char date[32];
    time_t now = time(NULL);
    strftime(date, sizeof date, "%Y%m%d-%H%M%S", localtime(&now));
    json_t *result = describe_run(options, date);
    if (!result)
        return error_fail(error, ERROR_MALFORMED, "--model is not UTF-8");

    struct bench_run run = {
        .url = arena_format(arena, "%s%s", options->base_url, options->endpoint),
        .max_concurrency = options->max_concurrency,
        .requests = draw_requests(options),
        .count = options->num_prompts,
    };
    bench_load(&run);
    int failed = bench_report(&run, figures, result);

    const char *path = result_path(options, date, arena);
    bool saves = options->save_result || options->result_filename;
    if (saves && json_dump_file(result, path, JSON_INDENT(2)) != 0)
        error_set(error, ERROR_SYSTEM, "%s: %s", path, strerror(errno));
    if (failed > 0)
        error_set(error, ERROR_SYSTEM, "%d of %d requests failed", failed, run.count);

    for (int i = 0; i < run.count; i++) {
        free(run.requests[i].body);
        free(run.requests[i].failure);
        array_free(&run.requests[i].chunks);
    }
    free(run.requests);
    json_decref(result);
    return error->kind == ERROR_NONE;
}

static bool connect_and_measure(struct options *options, const struct bench_figures *figures,
                                struct arena *arena, struct error *error)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    if (!options->model)
        options->model =
            bench_fetch_model(arena_format(arena, "%s/v1/models", options->base_url), arena, error);
    bool ok = options->model && measure(options, figures, arena, error);
    curl_global_cleanup();
    return ok;
}

int command_bench_serve(int argc, char **argv)
{
    struct options options = {
        .host = "127.0.0.1",
        .port = 8000,
        .assignment = "random",
        .dataset = "random",
        .num_prompts = 1000,
        .input_length = 1024,
        .output_length = 128,
        .request_rate = INFINITY,
        .temperature = -1,
        .latencies = "ttft,tpot,itl,e2el",
        .percentiles = "99",
    };
    const struct flag_group groups[] = {
        {"Server", server_flags, &options},
        {"Workload", workload_flags, &options},
        {"Result", result_flags, &options},
        {0},
    };
    const struct command_line command = {
        "bench serve", "Measures an OpenAI-compatible server under load.", groups};
    flags_parse_or_exit(&command, argc, argv);

    struct arena arena = {0};
    struct error error = {0};
    struct bench_figures figures = {0};
    int status = EXIT_USAGE;
    if (complete_options(&options, &arena, &error) &&
        bench_choose_figures(&figures, options.latencies, options.percentiles, &error))
        status =
            connect_and_measure(&options, &figures, &arena, &error) ? EXIT_SUCCESS : EXIT_FAILURE;
    if (status != EXIT_SUCCESS)
        fprintf(stderr, "samewise bench serve: %s\n", error.message);

    array_free(&figures.percentiles);
    arena_free(&arena);
    return status;
}
