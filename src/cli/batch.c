/* `samewise run-batch`: answers a file of requests, and writes each result as it finishes. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/call_pool.h"
#include "api/errors.h"
#include "base/log.h"
#include "base/meter.h"
#include "cli/batch_format.h"
#include "cli/batch_output.h"
#include "cli/commands.h"
#include "cli/lines.h"
#include "flags/engine_flags.h"
#include "flags/environment.h"
#include "flags/lora_flags.h"
#include "server/options.h"

enum {
    EXIT_SIGNALLED = 128 /* plus the signal's number, as in a shell */
};

struct batch_options {
    const char *input;
    struct batch_output output;
    size_t line_size;
    struct lora_flags lora;
    struct api_options api;
};

#define OPTION(member) FLAG_FIELD(struct batch_options, member)

static const struct flag batch_flags[] = {
    {"input-file", OPTION(input), .alias = "i", .value_name = "FILE",
     .help = "The requests, one JSON object a line; - is standard input"},
    {"output-file", OPTION(output.path), .alias = "o", .value_name = "FILE",
     .help = "Where results go, as they finish; - is standard output"},
    {"resume", OPTION(output.resume),
     .help = "Keep the answers that the output holds, and run only the other requests"},
    {"overwrite", OPTION(output.overwrite),
     .help = "Replace an earlier output, which is otherwise moved to FILE.1"},
    {"max-body-size", OPTION(line_size), .min = 1, .default_text = "16M",
     .help = "Longest line of the input"},
    {"served-model-name", OPTION(api.names), .value_name = "NAME", .default_text = "MODEL",
     .help = "What requests call the model; responses carry the first name"},
    {0},
};

struct batch {
    struct lines input;
    int64_t total; /* requests in the input; 0 if it is a pipe */
    struct batch_output *output;
    struct batch_ids ids;

    const struct api *api;
    struct call_pool *pool;
    struct meter meter;
    int64_t failures;
    struct error first_failure;
};

static _Atomic int stop_signal;

static void note_signal(int signal_number)
{
    stop_signal = signal_number;
}

/* A second signal ends the process at once, in case the output is a pipe that nobody reads. */
static void catch_signals(void)
{
    const struct sigaction once = {.sa_handler = note_signal,
                                   .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static bool write_result(struct batch *batch, const struct batch_result *result,
                         struct error *error)
{
    struct buffer line = {0};
    batch_write_result(result, &line);
    const bool ok = batch_output_write(batch->output, buffer_str(&line), error);
    buffer_free(&line);
    batch->meter.done += ok;
    return ok;
}

static bool write_failure(struct batch *batch, const json_t *custom_id, int64_t line,
                          const struct error *cause, struct error *error)
{
    struct error located = *cause;
    error_prefix(&located, "line %lld", (long long)line);
    if (!write_result(batch, &(struct batch_result){custom_id, .error = &located}, error))
        return false;
    if (batch->failures++ == 0)
        batch->first_failure = located;
    return true;
}

/* A call's tag is [custom_id, line, fingerprint]. */
static bool write_finished(struct batch *batch, struct error *error)
{
    for (const struct call_result *call; (call = call_pool_take(batch->pool));) {
        /* The line is not at fault, and is left for --resume. */
        if (call->error.kind && !engine_check(batch->api->engine, error))
            return false;

        json_t *custom_id = NULL;
        json_int_t line = 0, fingerprint = 0;
        json_unpack(call->tag, "[oII]", &custom_id, &line, &fingerprint);
        const struct batch_result result = {custom_id, fingerprint, call->answer};
        if (call->error.kind == ERROR_NONE
                ? !write_result(batch, &result, error)
                : !write_failure(batch, custom_id, line, &call->error, error))
            return false;
    }
    return true;
}

/* `fault` is why the line cannot be used, if that is known. A fault gets its line in the output;
 * only what must stop the whole run is an error. */
static bool start_request(struct batch *batch, const struct batch_request *request,
                          struct error *fault, struct error *error)
{
    const int64_t line = batch->input.number;
    if (!request->custom_id)
        return write_failure(batch, NULL, line, fault, error);

    struct batch_id *id = batch_ids_get(&batch->ids, str_from_json(request->custom_id));
    if (id->line > 0) {
        struct error twice = {0};
        (void)field_fail(&twice, ERROR_INVALID, "custom_id",
                         "\"%.200s\" is already used on line %lld",
                         json_string_value(request->custom_id), (long long)id->line);
        return write_failure(batch, NULL, line, &twice, error);
    }
    id->line = line;

    if (id->request != 0 && id->request != request->fingerprint)
        return error_fail(error, ERROR_INVALID,
                          "cannot resume: %s answers \"%.200s\" for another model, or another "
                          "request than line %lld of %s",
                          batch->output->path, json_string_value(request->custom_id),
                          (long long)line, batch->input.path);
    if (id->request != 0) {
        batch->meter.done++;
        batch->meter.skipped++;
        return true;
    }

    json_t *tag =
        json_pack("[OII]", request->custom_id, (json_int_t)line, (json_int_t)request->fingerprint);
    /* A seed that went by the order of the calls would come again in a resumed run. */
    const bool started =
        fault->kind == ERROR_NONE &&
        call_pool_start(batch->pool,
                        (struct call_request){request->endpoint, str_from(request->body),
                                              .seed_key = id->key.words[0]},
                        tag, fault);
    json_decref(tag);
    return started || write_failure(batch, request->custom_id, line, fault, error);
}

static enum line_status start_next_line(struct batch *batch, struct error *error)
{
    struct str line;
    const enum line_status status = lines_next(&batch->input, &line, error);
    if (status != LINE_READY && status != LINE_TOO_LONG)
        return status;

    struct batch_request request = {0};
    struct error fault = {0};
    if (status == LINE_READY)
        batch_read_request(&request, line, batch->api, &fault);
    else
        error_set(&fault, ERROR_TOO_LARGE, "a line may have at most %zu bytes (--max-body-size)",
                  batch->input.max_size);
    const bool ok = start_request(batch, &request, &fault, error);
    batch_free_request(&request);
    return ok ? LINE_READY : LINE_FAILED;
}

/* True if every line has its result. */
static bool run_lines(struct batch *batch, struct error *error)
{
    enum line_status status = LINE_READY;
    while (write_finished(batch, error)) {
        if (status == LINE_END && call_pool_is_empty(batch->pool))
            return true;
        if (stop_signal || status == LINE_FAILED)
            return false;
        meter_update(&batch->meter);

        if (status == LINE_END || !call_pool_has_room(batch->pool))
            call_pool_wait(batch->pool, -1);
        else if ((status = start_next_line(batch, error)) == LINE_PENDING)
            call_pool_wait(batch->pool, batch->input.file);
    }
    return false;
}

static void log_summary(const struct batch *batch, bool complete)
{
    const struct meter *meter = &batch->meter;
    if (meter->skipped > 0)
        log_info("%lld of those were answered by an earlier run", (long long)meter->skipped);
    if (batch->failures > 0)
        log_warning("%lld failed, and have an error in %s; the first is %s",
                    (long long)batch->failures, batch->output->path, batch->first_failure.message);
    if (complete && meter->done == 0)
        log_warning("%s holds no requests", batch->input.path);
    if (!complete && batch->output->is_file)
        log_warning("stopped early; %s holds what is done, and --resume continues it",
                    batch->output->path);
}

static bool load_and_run(struct batch *batch, const struct api_options *options,
                         struct error *error)
{
    struct api *api = api_create(options, error);
    if (!api)
        return false;

    catch_signals();
    batch->api = api;
    batch->pool = call_pool_create(api, &options->engine, error);
    bool complete = false;
    if (batch->pool && batch_output_begin(batch->output, error)) {
        batch->meter = meter_start("requests", batch->total);
        complete = run_lines(batch, error);
        meter_end(&batch->meter);
        log_summary(batch, complete);
    }
    if (batch->pool)
        call_pool_free(batch->pool);
    api_free(api);
    return complete;
}

/* Reading a file through first gives the bar its length, and shows a file that cannot be read. */
static bool count_requests(struct batch *batch, struct error *error)
{
    struct stat status;
    if (fstat(batch->input.file, &status) != 0 ||
        !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
        return true;

    struct lines lines = batch->input;
    const off_t start = lseek(lines.file, 0, SEEK_CUR);
    enum line_status last = LINE_PENDING;
    while (last != LINE_END && last != LINE_FAILED) {
        last = lines_next(&lines, &(struct str){0}, error);
        batch->total += last == LINE_READY || last == LINE_TOO_LONG;
    }
    lines_free(&lines);
    lseek(lines.file, start, SEEK_SET);
    return last == LINE_END;
}

static bool run_batch(struct batch_options *options, struct error *error)
{
    const char *path = options->input;
    const int input = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (input < 0)
        return error_fail(error, ERROR_NOT_FOUND, "%s: %s", path, strerror(errno));

    struct batch batch = {.input = {path, input, options->line_size}, .output = &options->output};
    const bool complete = batch_output_open(batch.output, input, &batch.ids, error) &&
                          count_requests(&batch, error) &&
                          load_and_run(&batch, &options->api, error);
    const bool closed = batch_output_close(batch.output, error);
    batch_ids_free(&batch.ids);
    lines_free(&batch.input);
    close(input);
    return complete && closed;
}

static bool check_path(const char *flag, const char *path, struct error *error)
{
    if (!path)
        return error_fail(error, ERROR_MALFORMED, "%s FILE is missing", flag);
    if (str_starts_with(str_from(path), STR("http://")) ||
        str_starts_with(str_from(path), STR("https://")))
        return error_fail(error, ERROR_UNSUPPORTED,
                          "%s takes a file, not a URL; with - it takes a pipe", flag);
    return true;
}

static bool check_options(struct batch_options *options, struct error *error)
{
    if (options->output.resume && options->output.overwrite)
        return error_fail(error, ERROR_INVALID, "--resume and --overwrite do not go together");
    return check_path("-i", options->input, error) &&
           check_path("-o", options->output.path, error) &&
           lora_flags_apply(&options->lora, &options->api, error) &&
           environment_apply(&options->api, error);
}

int command_run_batch(int argc, char **argv)
{
    struct batch_options options = {.line_size = DEFAULT_BODY_SIZE,
                                    .api = {.settings = api_default_settings}};
    const struct flag_group groups[] = {
        {"Batch", batch_flags, &options},
        ENGINE_FLAG_GROUPS(&options.api),
        {"Adapters", lora_flags, &options.lora},
        {0},
    };
    const struct command_line command = {
        .name = "run-batch",
        .summary = "Answers a file of requests in OpenAI's batch format, with no server.",
        .groups = groups,
        .model = &options.api.model,
    };
    flags_parse_or_exit(&command, argc, argv);
    commands_follow_if_a_rank(&options.api);

    struct error error = {0};
    const bool usable = check_options(&options, &error);
    const bool complete = usable && run_batch(&options, &error);
    lora_flags_free(&options.lora);
    if (!usable) {
        fprintf(stderr, "samewise run-batch: %s (see --help)\n", error.message);
        return EXIT_USAGE;
    }
    if (complete)
        return EXIT_SUCCESS;
    if (error.kind == ERROR_NONE)
        return EXIT_SIGNALLED + stop_signal;
    log_error("%s", error.message);
    return EXIT_FAILURE;
}
