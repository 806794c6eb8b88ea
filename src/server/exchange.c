/* The life of an exchange. A worker starts its call; after that the engine wakes the loop, which
 * reads and sends. It borrows a worker again only for a slow read, or to resume a call that had to
 * wait for its adapter. */
#include "server/exchange.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <malloc.h>

#include "server/reply.h"
#include "server/workers.h"

enum {
    WORKERS = 4,
    READERS = 2, /* write large answers, which must not hold up the start of requests */

    /* Larger bodies take turns on a worker of their own, so that they hold up no usual request, and
     * so that only one at a time takes the memory to be parsed and tokenized. */
    LARGE_BODY_SIZE = 256 << 10,

    /* While a client has this much of its stream unread, no more is written for it. */
    MAX_UNSENT_SIZE = 64 << 10,
};

struct exchange {
    struct exchanges *all;
    LIST_ENTRY(exchange) link;
    struct event *woken, *returned; /* by the engine, and from a worker */
    struct job job;
    struct call_request call_request; /* but for the body; the exchange owns its texts */

    struct request *_Atomic request; /* NULL once the client has left, or has had its last word */
    size_t queued_size;              /* of the body, until the call has begun */
    bool stream_started;

    bool with_worker; /* the loop must then not touch the rest */
    struct evbuffer *body;
    struct call *call;
    struct error error;
    struct buffer answer; /* read, and not yet sent */
    bool complete;
};

struct exchanges {
    struct event_base *loop;
    const struct api *api;
    struct connections *connections;
    struct workers *workers, *large_body_worker, *readers;
    LIST_HEAD(, exchange) open;
    int open_count, max_open;
};

static void release_body(struct exchange *exchange)
{
    connections_release(exchange->all->connections, exchange->queued_size);
    exchange->queued_size = 0;
}

static void destroy(struct exchange *exchange)
{
    release_body(exchange);
    LIST_REMOVE(exchange, link);
    exchange->all->open_count--;

    if (exchange->call)
        call_free(exchange->call);
    event_free(exchange->woken);
    event_free(exchange->returned);
    evbuffer_free(exchange->body);
    buffer_free(&exchange->answer);
    free((char *)exchange->call_request.id);
    free((char *)exchange->call_request.priority);
    free(exchange);
}

/* Parts the exchange from its request, and destroys it as soon as no worker has it. */
static void let_go(void *context)
{
    struct exchange *exchange = context;
    if (exchange->request)
        exchange->request->on_closed = NULL;
    exchange->request = NULL;
    if (!exchange->with_worker)
        destroy(exchange);
}

static void fail(struct exchange *exchange, const struct error *error)
{
    if (exchange->stream_started)
        reply_fail_stream(exchange->request, error);
    else
        reply_error(exchange->request, error);
    let_go(exchange);
}

/* Sends the last of the answer. The connection lives on, for the next request. */
static void finish(struct exchange *exchange)
{
    const bool is_text = exchange->call_request.endpoint & ENDPOINTS_OF_ADAPTERS;
    if (exchange->stream_started)
        reply_end_stream(exchange->request, buffer_str(&exchange->answer));
    else
        reply_send(exchange->request, HTTP_OK, is_text ? "text/plain; charset=utf-8" : REPLY_JSON,
                   buffer_str(&exchange->answer));
    let_go(exchange);
}

/* On the engine's thread, or one that loads adapters. */
static void wake(void *context)
{
    struct exchange *exchange = context;
    event_active(exchange->woken, 0, 0);
}

/* On a worker. Parsing took many times the body's size, which the allocator would otherwise keep.
 */
static void return_from_parsing(struct exchange *exchange)
{
    if (exchange->queued_size > LARGE_BODY_SIZE)
        malloc_trim(0);
    event_active(exchange->returned, 0, 0);
}

/* On a worker. */
static void start_call(void *context)
{
    struct exchange *exchange = context;
    const size_t size = evbuffer_get_length(exchange->body);
    if (exchange->request) {
        const char *bytes = (const char *)evbuffer_pullup(exchange->body, -1);
        struct call_request request = exchange->call_request;
        request.body = bytes ? (struct str){bytes, size} : STR("");
        exchange->call = call_start(exchange->all->api, &request, &exchange->error);
    }
    evbuffer_drain(exchange->body, size);
    return_from_parsing(exchange);
}

/* On a worker. */
static void resume_call(void *context)
{
    struct exchange *exchange = context;
    if (exchange->request)
        call_resume(exchange->call, &exchange->error);
    return_from_parsing(exchange);
}

/* On a worker. */
static void read_call(void *context)
{
    struct exchange *exchange = context;
    if (exchange->request)
        exchange->complete = call_read(exchange->call, &exchange->answer, &exchange->error);
    event_active(exchange->returned, 0, 0);
}

static void hand_to(struct workers *workers, struct exchange *exchange, void (*run)(void *context))
{
    exchange->with_worker = true;
    exchange->job = (struct job){.run = run, .context = exchange};
    workers_submit(workers, &exchange->job);
}

static struct workers *parsers_of(const struct exchange *exchange)
{
    const struct exchanges *all = exchange->all;
    return exchange->queued_size > LARGE_BODY_SIZE ? all->large_body_worker : all->workers;
}

static void on_drained(struct evhttp_connection *connection, void *context);

/* Sends what has been read. False if that was the end, and the exchange is gone. */
static bool deliver(struct exchange *exchange)
{
    /* A stream that has failed holds its error. */
    if (exchange->error.kind != ERROR_NONE && !exchange->stream_started) {
        fail(exchange, &exchange->error);
        return false;
    }
    if (exchange->complete) {
        finish(exchange);
        return false;
    }
    if (exchange->answer.size > 0)
        reply_send_events(exchange->request, buffer_str(&exchange->answer), on_drained, exchange);
    buffer_truncate(&exchange->answer, 0);
    return true;
}

/* While a client is behind, its tokens stay in the call, where each takes a few bytes. */
static void advance(struct exchange *exchange)
{
    if (exchange->with_worker ||
        connection_unsent_size(exchange->request->connection) > MAX_UNSENT_SIZE)
        return;

    const enum call_state state = call_state(exchange->call);
    if (state == CALL_DUE) {
        hand_to(parsers_of(exchange), exchange, resume_call);
    } else if (state == CALL_READY_SLOW) {
        hand_to(exchange->all->readers, exchange, read_call);
    } else if (state == CALL_READY) {
        exchange->complete = call_read(exchange->call, &exchange->answer, &exchange->error);
        deliver(exchange);
    }
}

static void on_drained(struct evhttp_connection *connection, void *context)
{
    advance(context);
}

static void on_woken(evutil_socket_t unused, short what, void *context)
{
    advance(context);
}

static void on_returned(evutil_socket_t unused, short what, void *context)
{
    struct exchange *exchange = context;
    exchange->with_worker = false;
    if (!exchange->call || call_has_begun(exchange->call))
        release_body(exchange);
    if (!exchange->request) {
        destroy(exchange);
        return;
    }

    if (exchange->call && call_streams(exchange->call) && !exchange->stream_started) {
        reply_start_stream(exchange->request);
        exchange->stream_started = true;
    }
    if (deliver(exchange))
        advance(exchange);
}

int exchanges_count(const struct exchanges *exchanges)
{
    return exchanges->open_count;
}

bool exchanges_check_room(const struct exchanges *exchanges, struct error *error)
{
    return exchanges->open_count < exchanges->max_open ||
           error_fail(error, ERROR_OVERLOADED,
                      "The server already has %d requests, its --max-num-queued-reqs. "
                      "Try again later.",
                      exchanges->max_open);
}

static char *copy_text(const char *text)
{
    return text ? memory_copy(text, strlen(text)) : NULL;
}

void exchanges_open(struct exchanges *exchanges, struct request *request, enum endpoint endpoint)
{
    struct evbuffer *body = evhttp_request_get_input_buffer(request->whole);
    struct exchange *exchange = memory_alloc(1, sizeof *exchange);
    *exchange = (struct exchange){
        .all = exchanges,
        .woken = event_new(exchanges->loop, -1, 0, on_woken, exchange),
        .returned = event_new(exchanges->loop, -1, 0, on_returned, exchange),
        .call_request =
            {
                .endpoint = endpoint,
                .id = copy_text(request->id),
                .id_is_default = !request_header(request, "X-Request-Id"),
                .priority = copy_text(request_header(request, "X-Vllm-Priority")),
                .arrived = request->start,
                .waker = {wake, exchange},
            },
        .request = request,
        .queued_size = evbuffer_get_length(body),
        .body = evbuffer_new(),
    };
    if (!exchange->woken || !exchange->returned || !exchange->body)
        memory_exhausted();
    LIST_INSERT_HEAD(&exchanges->open, exchange, link);
    exchanges->open_count++;
    connections_hold(exchanges->connections, exchange->queued_size);

    /* The body moves, since the request may be freed while a worker reads it. */
    evbuffer_add_buffer(exchange->body, body);
    request->on_closed = let_go;
    request->context = exchange;
    hand_to(parsers_of(exchange), exchange, start_call);
}

void exchanges_fail(struct exchanges *exchanges, const struct error *error)
{
    for (struct exchange *exchange = LIST_FIRST(&exchanges->open), *next; exchange;
         exchange = next) {
        next = LIST_NEXT(exchange, link);
        if (exchange->request)
            fail(exchange, error);
    }
}

struct exchanges *exchanges_create(struct event_base *loop, const struct api *api,
                                   struct connections *connections, int max_open,
                                   struct error *error)
{
    struct exchanges *exchanges = memory_alloc(1, sizeof *exchanges);
    *exchanges = (struct exchanges){
        .loop = loop, .api = api, .connections = connections, .max_open = max_open};
    exchanges->workers = workers_create(WORKERS, error);
    exchanges->large_body_worker = workers_create(1, error);
    exchanges->readers = workers_create(READERS, error);
    if (!exchanges->workers || !exchanges->large_body_worker || !exchanges->readers) {
        exchanges_free(exchanges);
        return NULL;
    }
    return exchanges;
}

void exchanges_free(struct exchanges *exchanges)
{
    if (exchanges->workers)
        workers_free(exchanges->workers);
    if (exchanges->large_body_worker)
        workers_free(exchanges->large_body_worker);
    if (exchanges->readers)
        workers_free(exchanges->readers);

    for (struct exchange *exchange = LIST_FIRST(&exchanges->open), *next; exchange;
         exchange = next) {
        next = LIST_NEXT(exchange, link);
        exchange->with_worker = false;
        let_go(exchange);
    }
    free(exchanges);
}
