/* Whole and streamed responses. */
#include "server/reply.h"

#include <event2/buffer.h>
#include <strings.h>
#include <sys/queue.h>

#include "api/errors.h"
#include "base/memory.h"
#include "server/connections.h"

static const char *phrase_of(int status)
{
    static const struct {
        int status;
        const char *phrase;
    } phrases[] = {
        {200, "OK"},
        {302, "Found"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {413, "Content Too Large"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {503, "Service Unavailable"},
    };
    for (size_t i = 0; i < COUNT_OF(phrases); i++) {
        if (phrases[i].status == status)
            return phrases[i].phrase;
    }
    return "Error";
}

static struct evbuffer *stage(struct request *request, struct str bytes)
{
    struct evbuffer *staged = evhttp_request_get_output_buffer(request->whole);
    evbuffer_add(staged, bytes.data, bytes.size);
    return staged;
}

static void stage_headers(struct request *request)
{
    struct evkeyvalq *staged = evhttp_request_get_output_headers(request->whole);
    const struct evkeyval *header;
    TAILQ_FOREACH (header, &request->reply_headers, next)
        evhttp_add_header(staged, header->key, header->value);
}

static void send_refusal(struct request *request, struct str body)
{
    struct buffer response = {0};
    buffer_format(&response, "HTTP/1.1 %d %s\r\n", request->status, phrase_of(request->status));
    const struct evkeyval *header;
    TAILQ_FOREACH (header, &request->reply_headers, next) {
        if (strcmp(header->key, "Connection") != 0)
            buffer_format(&response, "%s: %s\r\n", header->key, header->value);
    }
    buffer_format(&response, "Content-Length: %zu\r\nConnection: close\r\n\r\n", body.size);
    buffer_append(&response, body);
    connection_send_refusal(request->connection, buffer_str(&response));
    buffer_free(&response);
}

void reply_send(struct request *request, int status, const char *content_type, struct str body)
{
    request->status = status;
    request_add_reply_header(request, "Content-Type", content_type);
    if (strcmp(request->method, "HEAD") == 0)
        body = STR("");
    if (!request->whole) {
        send_refusal(request, body);
        return;
    }

    stage_headers(request);
    stage(request, body);
    evhttp_send_reply(request->whole, status, phrase_of(status), NULL);
    connection_sent_last(request->connection);
}

void reply_error(struct request *request, const struct error *error)
{
    if (error->kind == ERROR_OVERLOADED || error->kind == ERROR_UNAVAILABLE)
        request_add_reply_header(request, "Retry-After", "1");
    if (error->kind == ERROR_UNAVAILABLE &&
        !evhttp_find_header(&request->reply_headers, "Connection"))
        request_add_reply_header(request, "Connection", "close");
    if (error->kind == ERROR_DENIED)
        request_add_reply_header(request, "WWW-Authenticate", "Bearer");

    const int status = request->status ? request->status : errors_status(error);
    struct buffer body = {0};
    errors_write(error, status, &body);
    reply_send(request, status, REPLY_JSON, buffer_str(&body));
    buffer_free(&body);
}

void reply_start_stream(struct request *request)
{
    /* HTTP/1.0 can only end a stream by closing, and HTTP/1.1 keeps alive without being asked. */
    struct evkeyvalq *asked = evhttp_request_get_input_headers(request->whole);
    const char *connection = evhttp_find_header(asked, "Connection");
    if (connection && strncasecmp(connection, "keep-alive", strlen("keep-alive")) == 0)
        evhttp_remove_header(asked, "Connection");

    request->status = HTTP_OK;
    request_add_reply_header(request, "Content-Type", "text/event-stream; charset=utf-8");
    request_add_reply_header(request, "Cache-Control", "no-cache");
    stage_headers(request);
    evhttp_send_reply_start(request->whole, HTTP_OK, NULL);
    connection_sent(request->connection);
}

void reply_send_events(struct request *request, struct str events,
                       void (*drained)(struct evhttp_connection *, void *), void *context)
{
    evhttp_send_reply_chunk_with_cb(request->whole, stage(request, events), drained, context);
    connection_sent(request->connection);
}

void reply_end_stream(struct request *request, struct str last_events)
{
    /* With the last events still to be written, the request outlives these calls. */
    evhttp_send_reply_chunk(request->whole, stage(request, last_events));
    evhttp_send_reply_end(request->whole);
    connection_sent_last(request->connection);
}

void reply_fail_stream(struct request *request, const struct error *error)
{
    struct buffer events = {0};
    errors_write_events(error, &events);
    reply_end_stream(request, buffer_str(&events));
    buffer_free(&events);
}
