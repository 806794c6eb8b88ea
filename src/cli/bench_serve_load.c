/* Sends a benchmark's requests from one thread, and times the chunks of their answers. */
#include <curl/curl.h>
#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/machine.h"
#include "cli/bench_serve.h"

enum {
    HTTP_OK = 200,
    MAX_UNREAD_SIZE = 16 << 20,
    LIST_TIMEOUT_SECONDS = 30,
    REQUEST_TIMEOUT_SECONDS = 6 * 60 * 60, /* vLLM's client waits as long */
};

struct transfer {
    CURL *curl;
    struct curl_slist *headers;
    struct bench_request *request; /* NULL when the answer is not a stream */
    double origin;                 /* the clock at the start of the run */
    struct buffer unread;
    bool ended; /* the server has said that the answer is whole */
    struct error error;
};

static long http_status(const struct transfer *transfer)
{
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* What a server's JSON says went wrong, or else its text. */
static void fail_with_answer(struct transfer *transfer, const char *context, struct str answer)
{
    json_t *json = json_loadb(answer.data, answer.size, 0, NULL);
    const char *message = NULL;
    if (json_unpack(json, "{s{ss}}", "error", "message", &message) == 0)
        answer = str_from(message);
    answer.size = MIN_OF(answer.size, 300);
    error_set(&transfer->error, ERROR_SYSTEM, "%s: %.*s", context, STR_ARGS(answer));
    json_decref(json);
}

/* A chat opens with a chunk that only names the role, which a server may send before any work. */
static bool carries_tokens(json_t *choice)
{
    json_t *delta = json_object_get(choice, "delta");
    if (!json_is_string(json_object_get(delta, "role")))
        return choice != NULL;

    bool carries = json_is_string(json_object_get(choice, "finish_reason"));
    const char *key;
    json_t *value;
    json_object_foreach (delta, key, value)
        carries |= strcmp(key, "role") != 0 && json_string_length(value) > 0;
    return carries;
}

static void read_event(struct transfer *transfer, struct str data, double now)
{
    if (str_starts_with(data, STR("[DONE]")) || str_starts_with(data, STR(" [DONE]"))) {
        transfer->ended = true;
        return;
    }

    struct bench_request *request = transfer->request;
    json_t *event = json_loadb(data.data, data.size, JSON_ALLOW_NUL, NULL);
    json_t *failure = json_object_get(event, "error");
    if (!event || (failure && !json_is_null(failure)))
        fail_with_answer(transfer, event ? "error in the stream" : "an event is not JSON", data);

    json_t *choice = json_array_get(json_object_get(event, "choices"), 0);
    if (carries_tokens(choice))
        array_push(&request->chunks, now);
    transfer->ended |= json_is_string(json_object_get(choice, "finish_reason"));

    json_t *usage = json_object_get(event, "usage");
    json_unpack(usage, "{si}", "prompt_tokens", &request->input_tokens);
    json_unpack(usage, "{si}", "completion_tokens", &request->output_tokens);
    json_decref(event);
}

static size_t receive(char *data, size_t item_size, size_t count, void *context)
{
    struct transfer *transfer = context;
    double now = clock_seconds() - transfer->origin;
    bool is_stream = transfer->request && http_status(transfer) == HTTP_OK;
    struct str rest = {data, item_size * count};
    for (size_t end; is_stream && (end = str_find(rest, STR("\n"))) != STR_NOT_FOUND;) {
        buffer_append(&transfer->unread, str_slice(rest, 0, end));
        struct str line = buffer_str(&transfer->unread);
        if (str_starts_with(line, STR("data:")))
            read_event(transfer, str_slice(line, strlen("data:"), line.size), now);
        buffer_truncate(&transfer->unread, 0);
        rest = str_slice(rest, end + 1, rest.size);
    }

    buffer_append(&transfer->unread, rest);
    if (transfer->unread.size > MAX_UNREAD_SIZE)
        error_set(&transfer->error, ERROR_TOO_LARGE, "an answer or event is over 16 MiB");
    return transfer->error.kind == ERROR_NONE ? item_size * count : 0;
}

static struct transfer *open_transfer(const char *url, long timeout_seconds)
{
    struct transfer *transfer = memory_alloc(1, sizeof *transfer);
    CURL *curl = transfer->curl = curl_easy_init();
    transfer->headers = curl_slist_append(NULL, "Content-Type: application/json");
    curl_slist_append(transfer->headers, "Expect:"); /* or a long prompt waits a round trip */

    const char *key = getenv("OPENAI_API_KEY");
    if (key && *key) {
        struct buffer header = {0};
        buffer_format(&header, "Authorization: Bearer %.*s", (int)strcspn(key, "\r\n"), key);
        curl_slist_append(transfer->headers, header.data);
        buffer_free(&header);
    }

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, transfer->headers);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, transfer);
    return transfer;
}

static void check_transfer(struct transfer *transfer, CURLcode code)
{
    if (code != CURLE_OK) {
        /* curl's longer message holds times, which would keep equal causes apart. */
        error_set(&transfer->error, ERROR_SYSTEM, "%s", curl_easy_strerror(code));
    } else if (http_status(transfer) != HTTP_OK) {
        char status[32];
        snprintf(status, sizeof status, "HTTP %ld", http_status(transfer));
        fail_with_answer(transfer, status, buffer_str(&transfer->unread));
    }
}

static void close_transfer(struct transfer *transfer)
{
    curl_easy_cleanup(transfer->curl);
    curl_slist_free_all(transfer->headers);
    buffer_free(&transfer->unread);
    free(transfer);
}

const char *bench_fetch_model(const char *url, struct arena *arena, struct error *error)
{
    struct transfer *transfer = open_transfer(url, LIST_TIMEOUT_SECONDS);
    check_transfer(transfer, curl_easy_perform(transfer->curl));

    json_t *list = json_loads(buffer_str(&transfer->unread).data, JSON_DECODE_INT_AS_REAL, NULL);
    const char *model = NULL;
    if (transfer->error.kind != ERROR_NONE)
        error_set(error, ERROR_SYSTEM, "%s: %s", url, transfer->error.message);
    else if (json_unpack(list, "{s[{ss}]}", "data", "id", &model) != 0)
        error_set(error, ERROR_NOT_FOUND, "%s lists no model: name one with --model", url);
    else
        model = arena_copy(arena, str_from(model)).data;

    json_decref(list);
    close_transfer(transfer);
    return model;
}

static void send_request(CURLM *multi, const char *url, struct bench_request *request,
                         double origin)
{
    struct transfer *transfer = open_transfer(url, REQUEST_TIMEOUT_SECONDS);
    transfer->request = request;
    transfer->origin = origin;
    curl_easy_setopt(transfer->curl, CURLOPT_POSTFIELDS, request->body);
    request->sent = clock_seconds() - origin;
    curl_multi_add_handle(multi, transfer->curl);
}

static void finish_request(CURLM *multi, const CURLMsg *done)
{
    void *context;
    curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &context);
    struct transfer *transfer = context;
    struct bench_request *request = transfer->request;
    struct error *error = &transfer->error;

    check_transfer(transfer, done->data.result);
    if (request->chunks.count == 0)
        error_set(error, ERROR_MALFORMED, "the answer is not a stream of tokens");
    if (!transfer->ended)
        error_set(error, ERROR_MALFORMED, "the stream stopped before its end");
    if (error->kind != ERROR_NONE)
        request->failure = memory_copy(error->message, strlen(error->message));
    if (request->output_tokens <= 0)
        request->output_tokens = (int)request->chunks.count;

    curl_multi_remove_handle(multi, transfer->curl);
    close_transfer(transfer);
}

void bench_load(struct bench_run *run)
{
    machine_take_descriptors(); /* each request in flight has a socket */
    CURLM *multi = curl_multi_init();
    bool shows_progress = isatty(STDERR_FILENO);
    int limit = run->max_concurrency > 0 ? run->max_concurrency : run->count;
    double origin = clock_seconds();

    for (int sent = 0, finished = 0, ignored; finished < run->count;) {
        double wait = 1;
        if (sent < run->count && sent - finished < limit)
            wait = fmin(wait, run->requests[sent].due - (clock_seconds() - origin));
        if (wait <= 0)
            send_request(multi, run->url, &run->requests[sent++], origin);
        else
            curl_multi_poll(multi, NULL, 0, (int)ceil(1000 * wait), NULL);

        curl_multi_perform(multi, &ignored);
        for (CURLMsg *done; (done = curl_multi_info_read(multi, &ignored));) {
            finish_request(multi, done);
            finished++;
            if (shows_progress)
                fprintf(stderr, "\r%d of %d requests%s", finished, run->count,
                        finished == run->count ? "\n" : "");
        }
    }
    run->duration = clock_seconds() - origin;
    curl_multi_cleanup(multi);
}
