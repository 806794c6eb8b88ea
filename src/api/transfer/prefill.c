/* A prompt goes to the server with the fewest tokens to do, and on a failure to the next: as token
 * ids or, if it has media, as the chat that it came from. A long prompt may rightly take minutes,
 * so it has no deadline; its server's /health has. */
#include "api/transfer/prefill.h"

#include <curl/curl.h>
#include <sys/queue.h>

#include "api/emit.h"
#include "api/transfer/params.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mailbox.h"
#include "base/thread.h"
#include "media/fetch.h"

enum {
    PROBE_MILLISECONDS = 500,
    IDLE_CONNECTIONS = 32,
    MAX_ANSWER_SIZE = 256 << 20, /* which only a prompt's logprobs come near */
};

/* One HTTP request. */
struct query {
    CURL *handle; /* NULL unless it is under way */
    struct buffer answer;
    struct prefiller *to;
    struct errand on_done;
    CURLcode result;
    long status;
};

struct prefiller {
    struct prefill *prefill;
    const char *url;
    int64_t open_tokens;
    struct error fault; /* of the last probe; while there is one, it gets no prompts */
    struct query probe;
    double probed;
};

struct job {
    struct prefill *prefill;
    LIST_ENTRY(job) link;
    uint64_t id;
    int tokens;
    const char *path;
    struct buffer body;
    struct query query;
    bool *has_tried; /* for each server */
    struct error failure;
};

struct prefill {
    struct engine *engine;
    double timeout_seconds;
    CURLM *multi;
    struct curl_slist *headers;
    pthread_t thread;
    struct mailbox mailbox;
    _Atomic bool is_stopping;

    struct prefiller *servers;
    int server_count, last_chosen;
    LIST_HEAD(, job) jobs;
};

static size_t on_bytes(char *bytes, size_t one, size_t size, void *context)
{
    struct query *query = context;
    if (query->answer.size + size > MAX_ANSWER_SIZE)
        return 0;
    buffer_append(&query->answer, (struct str){bytes, size});
    return size;
}

static void start_query(struct query *query, struct prefiller *to, const char *path)
{
    struct buffer url = {0};
    const struct str base = str_from(to->url);
    buffer_format(&url, "%.*s%s", (int)base.size - str_ends_with(base, STR("/")), base.data, path);
    query->to = to;
    CURL *handle = query->handle = curl_easy_init();
    curl_easy_setopt(handle, CURLOPT_URL, url.data);
    curl_easy_setopt(handle, CURLOPT_PROXY, ""); /* the transfer could not follow one */
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, to->prefill->headers);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, query);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, query);
    curl_multi_add_handle(to->prefill->multi, handle);
    buffer_free(&url);
}

static void stop_query(struct query *query)
{
    curl_multi_remove_handle(query->to->prefill->multi, query->handle);
    curl_easy_cleanup(query->handle);
    query->handle = NULL;
    buffer_free(&query->answer);
}

/* Returns the answer's JSON, if it has any. */
static json_t *check_query(const struct query *query, struct error *error)
{
    json_t *answer =
        json_loadb(buffer_str(&query->answer).data, query->answer.size, JSON_ALLOW_NUL, NULL);
    const char *message = "no reason";
    json_unpack(answer, "{s:{s:s}}", "error", "message", &message);
    if (query->result != CURLE_OK)
        error_set(error, ERROR_UNAVAILABLE, "%s", curl_easy_strerror(query->result));
    else if (query->status != 200)
        error_set(error, ERROR_UNAVAILABLE, "status %ld, with %s", query->status, message);
    return answer;
}

static void withdraw(struct job *job)
{
    job->query.to->open_tokens -= job->tokens;
    stop_query(&job->query);
}

static void destroy(struct job *job)
{
    if (job->query.handle)
        withdraw(job);
    LIST_REMOVE(job, link);
    buffer_free(&job->body);
    free(job->has_tried);
    free(job);
}

static void note_failure(struct job *job, const struct prefiller *server, const struct error *error)
{
    job->failure = *error;
    error_prefix(&job->failure, "the prefill server at %s", server->url);
}

/* Among equals they take turns. */
static void try_next(struct job *job)
{
    struct prefill *prefill = job->prefill;
    struct prefiller *best = NULL;
    for (int turn = 1; turn <= prefill->server_count; turn++) {
        const int i = (prefill->last_chosen + turn) % prefill->server_count;
        struct prefiller *server = &prefill->servers[i];
        if (server->fault.kind && !job->failure.kind)
            note_failure(job, server, &server->fault);
        if (!server->fault.kind && !job->has_tried[i] &&
            (!best || server->open_tokens < best->open_tokens))
            best = server;
    }
    if (!best) {
        engine_borrow(prefill->engine, job->id, NULL, &job->failure);
        destroy(job);
        return;
    }

    prefill->last_chosen = (int)(best - prefill->servers);
    job->has_tried[prefill->last_chosen] = true;
    best->open_tokens += job->tokens;
    start_query(&job->query, best, job->path);
    curl_easy_setopt(job->query.handle, CURLOPT_POSTFIELDS, job->body.data);
}

static void on_prefilled(void *context)
{
    struct job *job = context;
    struct error error = {0};
    struct lease lease;
    json_t *answer = check_query(&job->query, &error);
    if (!error.kind)
        transfer_params_read_lease(&lease, json_object_get(answer, "kv_transfer_params"), &error);
    json_decref(answer);
    withdraw(job);
    if (error.kind) {
        note_failure(job, job->query.to, &error);
        try_next(job);
        return;
    }
    lease.ticket.prompt = 0;
    lease.is_vouched_for = true;
    engine_borrow(job->prefill->engine, job->id, &lease, NULL);
    destroy(job);
}

static void on_probed(void *context)
{
    struct prefiller *server = context;
    const bool was_down = server->fault.kind;
    server->fault = (struct error){0};
    json_decref(check_query(&server->probe, &server->fault));
    stop_query(&server->probe);
    if (was_down && !server->fault.kind)
        log_info("the prefill server at %s is back", server->url);
    if (was_down || !server->fault.kind)
        return;

    log_warning("the prefill server at %s is down: %s", server->url, server->fault.message);
    for (struct job *job = LIST_FIRST(&server->prefill->jobs), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        if (job->query.to != server)
            continue;
        withdraw(job);
        note_failure(job, server, &server->fault);
        try_next(job);
    }
}

/* A server that is well and has none of our prompts is left in peace. */
static void probe(struct prefiller *server)
{
    const double now = clock_seconds();
    if (server->open_tokens == 0 && !server->fault.kind)
        server->probed = now;
    if (server->probe.handle || now - server->probed < PROBE_MILLISECONDS / 1000.0)
        return;
    server->probed = now;
    start_query(&server->probe, server, "/health");
    curl_easy_setopt(server->probe.handle, CURLOPT_TIMEOUT_MS,
                     (long)(1000 * server->prefill->timeout_seconds));
}

static void *run(void *context)
{
    struct prefill *prefill = context;
    while (!prefill->is_stopping) {
        curl_multi_poll(prefill->multi, NULL, 0, PROBE_MILLISECONDS, NULL);
        for (int i = 0; i < prefill->server_count; i++)
            probe(&prefill->servers[i]);
        curl_multi_perform(prefill->multi, &(int){0});
        for (const CURLMsg *done; (done = curl_multi_info_read(prefill->multi, &(int){0}));) {
            struct query *query;
            curl_easy_getinfo(done->easy_handle, CURLINFO_PRIVATE, &query);
            curl_easy_getinfo(done->easy_handle, CURLINFO_RESPONSE_CODE, &query->status);
            query->result = done->data.result;
            query->on_done.run(query->on_done.context);
        }

        /* Last, so that a cancelled prompt's answer, if it is here, has its lease given back. */
        mailbox_run(&prefill->mailbox);
    }
    return NULL;
}

static void release(struct prefill *prefill)
{
    mailbox_run(&prefill->mailbox);
    for (struct job *job = LIST_FIRST(&prefill->jobs), *next; job; job = next) {
        next = LIST_NEXT(job, link);
        destroy(job);
    }
    for (int i = 0; i < prefill->server_count; i++) {
        if (prefill->servers[i].probe.handle)
            stop_query(&prefill->servers[i].probe);
    }
    curl_multi_cleanup(prefill->multi);
    curl_slist_free_all(prefill->headers);
    free(prefill->servers);
    free(prefill);
}

struct prefill *prefill_create(struct engine *engine, const struct prefill_options *options,
                               double timeout_seconds, struct error *error)
{
    fetch_start_curl();
    struct prefill *prefill = memory_alloc(1, sizeof *prefill);
    *prefill =
        (struct prefill){engine,
                         timeout_seconds,
                         curl_multi_init(),
                         .mailbox = EMPTY_MAILBOX,
                         .servers = memory_alloc(options->url_count, sizeof *prefill->servers),
                         .server_count = options->url_count};
    for (int i = 0; i < options->url_count; i++) {
        struct prefiller *server = &prefill->servers[i];
        *server =
            (struct prefiller){prefill, options->urls[i], .probe.on_done = {on_probed, server}};
    }

    curl_multi_setopt(prefill->multi, CURLMOPT_MAXCONNECTS, (long)IDLE_CONNECTIONS);

    struct buffer key = {0};
    buffer_append(&key, STR("Authorization: Bearer "));
    buffer_append(&key, str_trim(str_from(options->key ? options->key : "")));
    prefill->headers = curl_slist_append(NULL, "Content-Type: application/json");
    curl_slist_append(prefill->headers, "Expect:");
    if (options->key)
        curl_slist_append(prefill->headers, key.data);
    buffer_free(&key);

    if (thread_start(&prefill->thread, run, prefill, error))
        return prefill;
    release(prefill);
    return NULL;
}

void prefill_free(struct prefill *prefill)
{
    prefill->is_stopping = true;
    curl_multi_wakeup(prefill->multi);
    pthread_join(prefill->thread, NULL);
    release(prefill);
}

static void post(struct prefill *prefill, void (*errand)(void *context), struct job *job)
{
    mailbox_post(&prefill->mailbox, (struct errand){errand, job});
    curl_multi_wakeup(prefill->multi);
}

static void begin(void *context)
{
    struct job *job = context;
    LIST_INSERT_HEAD(&job->prefill->jobs, job, link);
    try_next(job);
}

static void write_body(const struct api *api, const struct engine_request *request, json_t *chat,
                       struct buffer *body)
{
    emit_object(body, NULL);
    emit_string(body, "model", api->adapter ? api->names[0] : NULL);
    if (chat) {
        char *members = json_dumps(chat, JSON_COMPACT | JSON_EMBED);
        buffer_format(body, ",%s", members);
        free(members);
    } else {
        emit_ints(body, "prompt", &(int_array){(int32_t *)request->prompt, request->prompt_length});
    }
    emit_int(body, "max_tokens", 1);
    emit_int(body, "temperature", 0);
    emit_int(body, "priority", request->priority);
    if (request->cache_salt.size > 0)
        emit_text(body, "cache_salt", request->cache_salt);
    if (request->prompt_logprobs != NO_LOGPROBS)
        emit_int(body, "prompt_logprobs", request->prompt_logprobs);
    emit_object(body, "kv_transfer_params");
    emit_bool(body, "do_remote_decode", true);
    emit_object_end(body);
    emit_object_end(body);
}

void prefill_ask(const struct api *api, uint64_t id, const struct engine_request *request,
                 json_t *chat)
{
    struct prefill *prefill = api->transfer.prefill;
    struct job *job = memory_alloc(1, sizeof *job);
    *job = (struct job){prefill,
                        .id = id,
                        .tokens = request->prompt_length,
                        .path = chat ? "/v1/chat/completions" : "/v1/completions",
                        .query.on_done = {on_prefilled, job},
                        .has_tried = memory_alloc(prefill->server_count, sizeof(bool))};
    write_body(api, request, chat, &job->body);
    post(prefill, begin, job);
}

static void cancel(void *context)
{
    struct job *wanted = context, *job = LIST_FIRST(&wanted->prefill->jobs);
    while (job && job->id != wanted->id)
        job = LIST_NEXT(job, link);
    if (job)
        destroy(job);
    free(wanted);
}

void prefill_cancel(struct prefill *prefill, uint64_t id)
{
    const struct job wanted = {prefill, .id = id};
    post(prefill, cancel, memory_copy(&wanted, sizeof wanted));
}
