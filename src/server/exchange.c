/* The life of an exchange. A worker starts its call; after that the engine wakes the loop, which
 * reads and sends, and borrows a worker again only for a slow read. */
#include "server/exchange.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <malloc.h>

#include "api/errors.h"
#include "server/bounds.h"
#include "server/hangups.h"
#include "server/reply.h"
#include "server/workers.h"

enum {
    WORKERS = 4,

    /* Larger bodies take turns on a worker of their own, so that they hold up no usual request, and
     * so that only one at a time takes the memory to be parsed and tokenized. */
    LARGE_BODY_SIZE = 256 << 10,
};

struct exchange {
    struct exchanges *all;
    LIST_ENTRY(exchange) link;
    struct event *woken, *returned; /* by the engine, and from a worker */
    struct job job;
    enum endpoint endpoint;

    struct evhttp_request *request;
    struct evhttp_connection *connection;
    _Atomic bool client_left; /* the request and the connection are then gone */
    size_t queued_size;       /* its part of `queued_size` in `all` */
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
    struct workers *workers, *large_body_worker;
    struct hangups *hangups;
    LIST_HEAD(, exchange) open;
    int open_count, max_open;
    size_t queued_size; /* of the bodies that no worker has finished with */
};

static void destroy(struct exchange *exchange)
{
    LIST_REMOVE(exchange, link);
    exchange->all->open_count--;

    if (exchange->call)
        call_free(exchange->call);
    event_free(exchange->woken);
    event_free(exchange->returned);
    evbuffer_free(exchange->body);
    buffer_free(&exchange->answer);
    free(exchange);
}

static void on_closed(struct evhttp_connection *connection, void *context)
{
    struct exchange *exchange = context;
    hangups_forget(exchange->all->hangups, connection);

    /* When a write fails, evhttp parts the request from its connection and leaves it to us. */
    if (!evhttp_request_get_connection(exchange->request))
        evhttp_request_free(exchange->request);
    exchange->client_left = true;
    if (!exchange->with_worker)
        destroy(exchange);
}

/* Sends the last of the answer, or the error. The connection lives on, for the next request. */
static void finish(struct exchange *exchange)
{
    hangups_forget(exchange->all->hangups, exchange->connection);
    evhttp_connection_set_closecb(exchange->connection, NULL, NULL);

    if (exchange->error.kind != ERROR_NONE && !exchange->stream_started)
        reply_error(exchange->request, errors_status(&exchange->error), &exchange->error);
    else if (exchange->stream_started)
        reply_end_stream(exchange->request, buffer_str(&exchange->answer));
    else
        reply_send(exchange->request, HTTP_OK, REPLY_JSON, buffer_str(&exchange->answer));
    destroy(exchange);
}

/* On the engine's thread. */
static void wake(void *context)
{
    struct exchange *exchange = context;
    event_active(exchange->woken, 0, 0);
}

/* On a worker. */
static void start_call(void *context)
{
    struct exchange *exchange = context;
    const size_t size = evbuffer_get_length(exchange->body);
    if (!exchange->client_left) {
        const char *bytes = (const char *)evbuffer_pullup(exchange->body, -1);
        const struct str body = bytes ? (struct str){bytes, size} : STR("");
        exchange->call =
            call_start(exchange->all->api,
                       &(struct call_request){exchange->endpoint, body, .waker = {wake, exchange}},
                       &exchange->error);
    }
    evbuffer_drain(exchange->body, size);

    /* Parsing took many times the body's size, which the allocator would otherwise keep. */
    if (size > LARGE_BODY_SIZE)
        malloc_trim(0);
    event_active(exchange->returned, 0, 0);
}

/* On a worker. */
static void read_call(void *context)
{
    struct exchange *exchange = context;
    exchange->complete = call_read(exchange->call, &exchange->answer, &exchange->error);
    event_active(exchange->returned, 0, 0);
}

static void hand_to_worker(struct exchange *exchange, void (*run)(void *context))
{
    exchange->with_worker = true;
    exchange->job = (struct job){.run = run, .context = exchange};
    const bool large = exchange->queued_size > LARGE_BODY_SIZE;
    workers_submit(large ? exchange->all->large_body_worker : exchange->all->workers,
                   &exchange->job);
}

static void on_drained(struct evhttp_connection *connection, void *context);

/* Sends what has been read. False if that was the end, and the exchange is gone. */
static bool deliver(struct exchange *exchange)
{
    if (!exchange->call || exchange->complete) {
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
    if (exchange->with_worker || reply_unsent_size(exchange->request) > MAX_UNSENT_SIZE)
        return;

    const enum call_state state = call_state(exchange->call);
    if (state == CALL_READY_SLOW) {
        hand_to_worker(exchange, read_call);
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
    exchange->all->queued_size -= exchange->queued_size;
    exchange->queued_size = 0;
    if (exchange->client_left) {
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

static bool check_room(const struct exchanges *all, size_t body_size, struct error *error)
{
    if (all->open_count >= all->max_open)
        return error_fail(error, ERROR_OVERLOADED,
                          "The server already has %d requests, its --max-num-queued-reqs. "
                          "Try again later.",
                          all->max_open);
    if (all->queued_size + body_size > MAX_QUEUED_BODIES_SIZE)
        return error_fail(error, ERROR_OVERLOADED,
                          "The server already has %d MiB of requests to read. Try again later.",
                          MAX_QUEUED_BODIES_SIZE >> 20);
    return true;
}

bool exchanges_open(struct exchanges *exchanges, struct evhttp_request *request,
                    enum endpoint endpoint, struct error *error)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    struct evbuffer *body = evhttp_request_get_input_buffer(request);
    const size_t size = evbuffer_get_length(body);
    if (!check_room(exchanges, size, error) ||
        !hangups_watch(exchanges->hangups, connection, error))
        return false;

    struct exchange *exchange = memory_alloc(1, sizeof *exchange);
    *exchange = (struct exchange){
        .all = exchanges,
        .woken = event_new(exchanges->loop, -1, 0, on_woken, exchange),
        .returned = event_new(exchanges->loop, -1, 0, on_returned, exchange),
        .endpoint = endpoint,
        .request = request,
        .connection = connection,
        .queued_size = size,
        .body = evbuffer_new(),
    };
    if (!exchange->woken || !exchange->returned || !exchange->body)
        abort(); /* out of memory, which is fatal everywhere */
    LIST_INSERT_HEAD(&exchanges->open, exchange, link);
    exchanges->open_count++;
    exchanges->queued_size += size;

    /* The body moves, since the request may be freed while a worker reads it. */
    evbuffer_add_buffer(exchange->body, body);
    evhttp_connection_set_closecb(connection, on_closed, exchange);
    hand_to_worker(exchange, start_call);
    return true;
}

struct exchanges *exchanges_create(struct event_base *loop, const struct api *api, int max_open,
                                   struct error *error)
{
    struct exchanges *exchanges = memory_alloc(1, sizeof *exchanges);
    *exchanges = (struct exchanges){.loop = loop, .api = api, .max_open = max_open};
    exchanges->hangups = hangups_create(loop, error);
    exchanges->workers = workers_create(WORKERS, error);
    exchanges->large_body_worker = workers_create(1, error);
    if (!exchanges->hangups || !exchanges->workers || !exchanges->large_body_worker) {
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

    for (struct exchange *exchange = LIST_FIRST(&exchanges->open), *next; exchange;
         exchange = next) {
        next = LIST_NEXT(exchange, link);
        exchange->with_worker = false;
        if (exchange->client_left)
            destroy(exchange);
        else
            evhttp_connection_free(exchange->connection);
    }

    if (exchanges->hangups)
        hangups_free(exchanges->hangups);
    free(exchanges);
}
