/* The life of one connection: its requests are watched as they arrive, and its answers as they
 * leave. */
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <poll.h>

#include "base/clock.h"
#include "base/machine.h"
#include "base/memory.h"
#include "server/connection_state.h"

enum {
    /* Up to this size a request is read whatever the load, and may wait behind another. */
    SMALL_REQUEST_SIZE = 16 << 10,

    /* So much of a request earns its sender `receive_seconds` more. */
    PROGRESS_SIZE = 64 << 10,

    HTTP_REQUEST_TIMEOUT = 408,
};

static const double HANGUP_CHECK_SECONDS = 0.25;
static const double SHORT_STALL_SECONDS = 2;

static void set_deadline(struct connection *connection, double seconds)
{
    const struct timeval wait = clock_interval(seconds);
    evtimer_add(connection->deadline, &wait);
}

/* How long the client may leave its answer unread. */
static void allow_stall(struct connection *connection, double seconds)
{
    if (seconds == connection->stall_seconds)
        return;
    const struct timeval stall = clock_interval(seconds);
    bufferevent_set_timeouts(connection->channel, NULL, &stall);
    connection->stall_seconds = seconds;
}

static void stop_counting(struct connection *connection)
{
    connection->all->buffered -= connection->received + connection->answer_size;
    connection->received = connection->answer_size = 0;
}

static void end_request(struct connection *connection)
{
    const struct handler *handler = &connection->all->options.handler;
    if (connection->request) {
        handler->finished(handler->context, connection->request);
        request_free(connection->request);
    }
    connection->request = NULL;
    connection->screened = false;
    connection->vouched_size = 0;
    stop_counting(connection);
}

/* Tells a client of TLS that the stream was not cut. Its answer is not awaited. */
static void end_tls(struct connection *connection)
{
    SSL *tls =
        connection->all->options.tls ? bufferevent_openssl_get_ssl(connection->channel) : NULL;
    if (tls && SSL_is_init_finished(tls) && !(SSL_get_shutdown(tls) & SSL_SENT_SHUTDOWN))
        SSL_shutdown(tls);
}

/* Refusing. evhttp cannot be made to answer in the middle of a request, so it is passed over. */

static void drop_input(struct bufferevent *channel, void *unused)
{
    evbuffer_drain(bufferevent_get_input(channel), SIZE_MAX);
}

/* Closing outright would reset a client that is still sending, before it has read why. */
static void on_refusal_written(struct bufferevent *channel, void *context)
{
    struct connection *connection = context;
    if (connection_unsent_size(connection) > 0)
        return;
    end_request(connection);
    end_tls(connection);
    shutdown(bufferevent_getfd(channel), SHUT_WR);
    bufferevent_enable(channel, EV_READ);
}

static void on_refusal_over(struct bufferevent *channel, short what, void *context)
{
    struct connection *connection = context;
    evhttp_connection_free(connection->http);
}

void connection_send_refusal(struct connection *connection, struct str response)
{
    bufferevent_setcb(connection->channel, drop_input, on_refusal_written, on_refusal_over,
                      connection);
    bufferevent_write(connection->channel, response.data, response.size);
    bufferevent_disable(connection->channel, EV_READ);
    bufferevent_enable(connection->channel, EV_WRITE);
}

void connection_refuse(struct connection *connection, const struct error *error)
{
    const struct connections_options *options = &connection->all->options;
    connection->phase = PHASE_REFUSING;
    set_deadline(connection, options->limits.receive_seconds);
    options->handler.answer(options->handler.context, connection->request, error);
    drop_input(connection->channel, NULL);
}

/* Receiving. */

static bool read_head(struct connection *connection, size_t added, struct error *error)
{
    struct evbuffer *input = bufferevent_get_input(connection->channel);
    struct evbuffer_ptr at;
    evbuffer_ptr_set(input, &at, evbuffer_get_length(input) - added, EVBUFFER_PTR_SET);
    while (added > 0 && !connection->request->head_complete) {
        char bytes[4096];
        const struct str piece = {bytes, MIN_OF(added, sizeof bytes)};
        evbuffer_copyout_from(input, &at, bytes, piece.size);
        if (!request_read_head(connection->request, piece, &connection->all->options.limits, error))
            return false;
        evbuffer_ptr_set(input, &at, piece.size, EVBUFFER_PTR_ADD);
        added -= piece.size;
    }
    return true;
}

static bool check_body_size(const struct limits *limits, size_t size, struct error *error)
{
    return size <= limits->body_size ||
           error_fail(error, ERROR_TOO_LARGE,
                      "The body has over %zu bytes, the server's --max-body-size.",
                      limits->body_size);
}

/* A body is held twice while its pieces are joined. One in chunks is checked as it grows. */
static bool check_memory(struct connection *connection, size_t size, struct error *error)
{
    if (size <= connection->vouched_size)
        return true;
    connection->vouched_size = size + size / 2;
    if (machine_check_room(2 * connection->vouched_size, error))
        return true;
    error_prefix(error, "The body cannot be received");
    return false;
}

static bool check_size(struct connection *connection, struct error *error)
{
    const struct connections *all = connection->all;
    const struct connections_options *options = &all->options;
    struct request *request = connection->request;
    const size_t own = MAX_OF(connection->received, request->declared_body_size);
    if (own <= SMALL_REQUEST_SIZE)
        return true;
    if (request->head_complete && !connection->screened) {
        connection->screened = true;
        if (!options->handler.screen(options->handler.context, request, error))
            return false;
    }

    /* The exact size of a body in chunks is known only at its end. Framing may double it. */
    const size_t sent = connection->received - request->head_size;
    const size_t least = sent > SMALL_REQUEST_SIZE ? (sent - SMALL_REQUEST_SIZE) / 2 : 0;
    if (!check_body_size(&options->limits, MAX_OF(request->declared_body_size, least), error) ||
        !check_memory(connection, own, error))
        return false;

    const size_t others = all->buffered - connection->received;
    return others + MIN_OF(own, options->limits.body_size) <= options->limits.buffered_size ||
           error_fail(error, ERROR_OVERLOADED,
                      "The server cannot hold over %zu bytes of bodies, its "
                      "--max-buffered-size. Try again later.",
                      options->limits.buffered_size);
}

/* Some clients send a line break after a body. Returns the bytes that are left. */
static size_t drop_empty_lines(struct evbuffer *input)
{
    for (char byte; evbuffer_copyout(input, &byte, 1) == 1 && (byte == '\r' || byte == '\n');)
        evbuffer_drain(input, 1);
    return evbuffer_get_length(input);
}

/* The input ends with `added` bytes that evhttp has yet to see. */
static void receive(struct connection *connection, size_t added)
{
    const size_t before = connection->received;
    if (before == 0)
        added = drop_empty_lines(bufferevent_get_input(connection->channel));
    if (added == 0)
        return;

    connection->received += added;
    connection->all->buffered += added;
    if (before == 0 || before / PROGRESS_SIZE != connection->received / PROGRESS_SIZE)
        set_deadline(connection, connection->all->options.limits.receive_seconds);
    if (before == 0) {
        connection->phase = PHASE_RECEIVING;
        connection->request = request_create(connection);
    }

    struct error error = {0};
    if (!read_head(connection, added, &error) || !check_size(connection, &error))
        connection_refuse(connection, &error);
}

/* Reading is how a client is seen to leave, so until it resumes, the socket is asked now and then.
 */
static void pause_reading(struct connection *connection)
{
    bufferevent_disable(connection->channel, EV_READ);
    if (!evtimer_pending(connection->deadline, NULL))
        set_deadline(connection, HANGUP_CHECK_SECONDS);
}

static bool has_hung_up(const struct connection *connection)
{
    return poll(&(struct pollfd){bufferevent_getfd(connection->channel), POLLRDHUP}, 1, 0) == 1;
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
    struct connection *connection = context;
    if (change->n_added == 0 || connection->phase == PHASE_REFUSING)
        return;
    if (connection->phase != PHASE_ANSWERING)
        receive(connection, change->n_added);
    else if (evbuffer_get_length(input) > SMALL_REQUEST_SIZE)
        pause_reading(connection);
}

static void on_deadline(evutil_socket_t unused, short what, void *context)
{
    struct connection *connection = context;
    if (connection->phase == PHASE_ANSWERING && !has_hung_up(connection)) {
        set_deadline(connection, HANGUP_CHECK_SECONDS);
        return;
    }
    if (connection->phase != PHASE_RECEIVING) {
        evhttp_connection_free(connection->http);
        return;
    }

    struct error error = {0};
    error_set(&error, ERROR_INVALID,
              "Neither the rest of the request nor %d KiB more of it came in %g seconds, the "
              "server's --receive-timeout.",
              PROGRESS_SIZE >> 10, connection->all->options.limits.receive_seconds);
    connection->request->status = HTTP_REQUEST_TIMEOUT;
    connection_refuse(connection, &error);
}

/* Answering. */

/* With TLS this call comes late, when more may have been sent since. evhttp would take that for
 * written too, and lose the end of the answer. */
static void on_written(struct bufferevent *channel, void *context)
{
    struct connection *connection = context;
    if (connection_unsent_size(connection) == 0)
        connection->http_written(channel, connection->http);
}

static void on_failed(struct bufferevent *channel, short what, void *context)
{
    struct connection *connection = context;
    connection->http_failed(channel, what, connection->http);
}

/* Reading goes on until the answer is ended, since that is how a client is seen to leave. */
void connection_sent(struct connection *connection)
{
    struct bufferevent *channel = connection->channel;
    bufferevent_setcb(channel, NULL, on_written, on_failed, connection);
    if (evbuffer_get_length(bufferevent_get_input(channel)) > SMALL_REQUEST_SIZE)
        pause_reading(connection);
    else
        bufferevent_enable(channel, EV_READ);
}

/* An answer cannot be refused, so room is made by dropping those that nobody reads. */
static void hurry_readers(struct connections *all)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &all->placed.members, link) {
        if (connection->answer_size > SMALL_REQUEST_SIZE)
            allow_stall(connection, MIN_OF(connection->stall_seconds, SHORT_STALL_SECONDS));
    }
}

void connection_sent_last(struct connection *connection)
{
    bufferevent_setcb(connection->channel, NULL, on_written, on_failed, connection);
    bufferevent_disable(connection->channel, EV_READ);
    evtimer_del(connection->deadline);
    connection->answer_size = connection_unsent_size(connection);

    struct connections *all = connection->all;
    all->buffered += connection->answer_size;
    if (connection->answer_size > SMALL_REQUEST_SIZE &&
        all->buffered > all->options.limits.buffered_size)
        hurry_readers(all);
}

size_t connection_unsent_size(const struct connection *connection)
{
    return evbuffer_get_length(bufferevent_get_output(connection->channel));
}

static void on_answered(struct evhttp_request *whole, void *context)
{
    struct connection *connection = context;
    end_request(connection);
    event_active(connection->next_turn, 0, 0);
}

void connection_answer(struct connection *connection, struct evhttp_request *whole)
{
    const struct connections_options *options = &connection->all->options;
    connection->phase = PHASE_ANSWERING;
    connection->request->whole = whole;
    stop_counting(connection);
    evtimer_del(connection->deadline);
    evhttp_request_set_on_complete_cb(whole, on_answered, connection);
    connection_sent(connection);

    struct error error = {0};
    const size_t size = evbuffer_get_length(evhttp_request_get_input_buffer(whole));
    const bool ok = check_body_size(&options->limits, size, &error);
    options->handler.answer(options->handler.context, connection->request, ok ? NULL : &error);
}

/* Runs before evhttp reads a request that came behind the last. */
static void on_next_turn(evutil_socket_t unused, short what, void *context)
{
    struct connection *connection = context;
    connection->phase = PHASE_WAITING;
    allow_stall(connection, connection->all->options.limits.idle_seconds);
    set_deadline(connection, connection->all->options.limits.idle_seconds);
    const size_t waiting = evbuffer_get_length(bufferevent_get_input(connection->channel));
    if (waiting > 0)
        receive(connection, waiting);
}

/* Opening and closing. */

void connection_start(struct connection *connection)
{
    struct event_base *loop = bufferevent_get_base(connection->channel);
    connection->next_turn = event_new(loop, -1, 0, on_next_turn, connection);
    connection->deadline = evtimer_new(loop, on_deadline, connection);
    if (!connection->next_turn || !connection->deadline ||
        !evbuffer_add_cb(bufferevent_get_input(connection->channel), on_input, connection))
        memory_exhausted();

    const struct limits *limits = &connection->all->options.limits;
    allow_stall(connection, limits->idle_seconds);

    /* The bytes of a TLS handshake are not input, so they do not put this off. */
    set_deadline(connection, limits->receive_seconds);
}

void connection_stop(struct connection *connection)
{
    struct request *request = connection->request;
    if (request && request->on_closed)
        request->on_closed(request->context);

    /* When a client leaves, evhttp parts the request from its connection and leaves it to us. */
    if (request && request->whole && !evhttp_request_get_connection(request->whole))
        evhttp_request_free(request->whole);
    end_request(connection);
    end_tls(connection);

    evbuffer_remove_cb(bufferevent_get_input(connection->channel), on_input, connection);
    event_free(connection->next_turn);
    event_free(connection->deadline);
}
