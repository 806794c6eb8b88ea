/* Whole and streamed responses. */
#include "server/reply.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>

#include "api/errors.h"

enum {
    HTTP_TOO_MANY_REQUESTS = 429
};

static struct bufferevent *channel_of(struct evhttp_request *request)
{
    return evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
}

/* evhttp turns reading on with every write. It would then buffer without bound whatever a client
 * sends during a response, and time out one that sends nothing. It resumes for the next request. */
static void stop_reading(struct bufferevent *channel)
{
    bufferevent_disable(channel, EV_READ);
}

static struct evbuffer *stage(struct evhttp_request *request, struct str bytes)
{
    struct evbuffer *staged = evhttp_request_get_output_buffer(request);
    evbuffer_add(staged, bytes.data, bytes.size);
    return staged;
}

static void add_header(struct evhttp_request *request, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

void reply_send(struct evhttp_request *request, int status, const char *content_type,
                struct str body)
{
    struct bufferevent *channel = channel_of(request);
    add_header(request, "Content-Type", content_type);
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        stage(request, body);

    /* evhttp knows the other phrases. */
    const char *phrase = status == HTTP_TOO_MANY_REQUESTS ? "Too Many Requests" : NULL;
    evhttp_send_reply(request, status, phrase, NULL);
    stop_reading(channel);
}

void reply_error(struct evhttp_request *request, int status, const struct error *error)
{
    if (status == HTTP_TOO_MANY_REQUESTS)
        add_header(request, "Retry-After", "1");
    struct buffer body = {0};
    errors_write(error, status, &body);
    reply_send(request, status, REPLY_JSON, buffer_str(&body));
    buffer_free(&body);
}

void reply_start_stream(struct evhttp_request *request)
{
    /* HTTP/1.0 can only end a stream by closing, and HTTP/1.1 keeps alive without being asked. */
    struct evkeyvalq *asked = evhttp_request_get_input_headers(request);
    const char *connection = evhttp_find_header(asked, "Connection");
    if (connection && evutil_ascii_strcasecmp(connection, "keep-alive") == 0)
        evhttp_remove_header(asked, "Connection");

    add_header(request, "Content-Type", "text/event-stream; charset=utf-8");
    add_header(request, "Cache-Control", "no-cache");
    evhttp_send_reply_start(request, HTTP_OK, NULL);
    stop_reading(channel_of(request));
}

void reply_send_events(struct evhttp_request *request, struct str events,
                       void (*drained)(struct evhttp_connection *, void *), void *context)
{
    evhttp_send_reply_chunk_with_cb(request, stage(request, events), drained, context);
    stop_reading(channel_of(request));
}

void reply_end_stream(struct evhttp_request *request, struct str last_events)
{
    /* With the last events still to be written, the connection outlives this call. */
    struct bufferevent *channel = channel_of(request);
    evhttp_send_reply_chunk(request, stage(request, last_events));
    evhttp_send_reply_end(request);
    stop_reading(channel);
}

size_t reply_unsent_size(struct evhttp_request *request)
{
    return evbuffer_get_length(bufferevent_get_output(channel_of(request)));
}
