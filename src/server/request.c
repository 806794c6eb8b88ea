/* Reads a request's head. It refuses whatever evhttp, or a proxy, might take for another request
 * than it does. */
#include "server/request.h"

#include <event2/util.h>
#include <stdio.h>
#include <strings.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/memory.h"

enum {
    HTTP_HEADERS_TOO_LARGE = 431
};

struct request *request_create(struct connection *connection)
{
    struct request *request = memory_alloc(1, sizeof *request);
    request->connection = connection;
    request->start = clock_seconds();
    request->method = request->path = "";
    TAILQ_INIT(&request->headers);
    TAILQ_INIT(&request->reply_headers);

    unsigned long long bits[2];
    evutil_secure_rng_get_bytes(bits, sizeof bits);
    snprintf(request->id, sizeof request->id, "%016llx%016llx", bits[0], bits[1]);
    return request;
}

void request_free(struct request *request)
{
    evhttp_clear_headers(&request->headers);
    evhttp_clear_headers(&request->reply_headers);
    buffer_free(&request->line);
    buffer_free(&request->first_line);
    if (request->target)
        evhttp_uri_free(request->target);
    free(request);
}

const char *request_header(const struct request *request, const char *name)
{
    return evhttp_find_header(&request->headers, name);
}

void request_add_reply_header(struct request *request, const char *name, const char *value)
{
    evhttp_add_header(&request->reply_headers, name, value);
}

static bool read_first_line(struct request *request, struct str line, struct error *error)
{
    buffer_append(&request->first_line, line);
    char *target = request->first_line.data;
    const char *method = strsep(&target, " ");
    char *version = target ? strrchr(target, ' ') : NULL;
    if (version && strncmp(version, " HTTP/1.", strlen(" HTTP/1.")) == 0) {
        *version = '\0';
        request->target = evhttp_uri_parse_with_flags(target, EVHTTP_URI_NONCONFORMANT);
    }
    if (!version || !request->target)
        return error_fail(error, ERROR_MALFORMED, "The first line must be METHOD PATH HTTP/1.1.");

    request->method = method;
    target[strcspn(target, "?#")] = '\0';

    /* The parser would take the start of "//a/b" for a host, where a proxy sees a path. */
    request->path = target[0] == '/' ? target : evhttp_uri_get_path(request->target);
    return true;
}

static bool read_header(struct request *request, char *line, const struct limits *limits,
                        struct error *error)
{
    if (++request->header_count > limits->header_count) {
        request->status = HTTP_HEADERS_TOO_LARGE;
        return error_fail(error, ERROR_TOO_LARGE,
                          "The request has over %d headers, the server's --h11-max-header-count.",
                          limits->header_count);
    }

    const size_t name_size = strcspn(line, ": \t");
    if (name_size == 0 || line[name_size] != ':')
        return error_fail(error, ERROR_MALFORMED, "A header must be NAME: VALUE, on one line.");
    line[name_size] = '\0';
    char *value = line + name_size + 1;
    value += strspn(value, " \t");
    for (size_t size = strlen(value); size > 0 && strchr(" \t", value[size - 1]); size--)
        value[size - 1] = '\0';
    evhttp_add_header(&request->headers, line, value);
    return true;
}

static bool read_id(struct request *request, struct error *error)
{
    const char *id = request_header(request, "X-Request-Id");
    if (!id || !*id)
        return true;

    size_t size = 0;
    while (id[size] >= ' ' && id[size] <= '~')
        size++;
    if (id[size] != '\0' || size > MAX_REQUEST_ID_SIZE)
        return error_fail(error, ERROR_MALFORMED,
                          "X-Request-Id must be at most %d printable ASCII characters.",
                          MAX_REQUEST_ID_SIZE);
    memcpy(request->id, id, size + 1);
    return true;
}

/* After any other method, evhttp would take a body for the next request. */
static bool may_have_body(const char *method)
{
    static const char *const methods[] = {"POST", "GET", "PUT", "PATCH", "DELETE", "OPTIONS"};
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strcmp(method, methods[i]) == 0)
            return true;
    }
    return false;
}

/* evhttp believes the first length that it finds. If a proxy believed another, the two would
 * disagree on where the next request starts. */
static bool read_framing(struct request *request, struct error *error)
{
    int lengths = 0;
    for (struct evkeyval *header = TAILQ_FIRST(&request->headers); header;
         header = TAILQ_NEXT(header, next)) {
        lengths += strcasecmp(header->key, "Content-Length") == 0 ||
                   strcasecmp(header->key, "Transfer-Encoding") == 0;
    }
    if (lengths > 1)
        return error_fail(
            error, ERROR_MALFORMED,
            "A request may have one Content-Length or one Transfer-Encoding, not more.");

    const char *encoding = request_header(request, "Transfer-Encoding");
    if (encoding && strcasecmp(encoding, "chunked") != 0)
        return error_fail(error, ERROR_MALFORMED, "The only Transfer-Encoding is chunked.");
    const char *length = request_header(request, "Content-Length");
    if (length && (!*length || length[strspn(length, "0123456789")] != '\0'))
        return error_fail(error, ERROR_MALFORMED, "The Content-Length must be a whole number.");

    request->declared_body_size = length ? strtoull(length, NULL, 10) : 0;
    if ((encoding || request->declared_body_size > 0) && !may_have_body(request->method))
        return error_fail(error, ERROR_MALFORMED, "%.20s takes no body.", request->method);
    return true;
}

/* The line has its line feed. */
static bool read_line(struct request *request, const struct limits *limits, struct error *error)
{
    struct buffer *line = &request->line;
    buffer_truncate(line, line->size - (str_ends_with(buffer_str(line), STR("\r\n")) ? 2 : 1));
    if (strcspn(line->data, "\r") != line->size)
        return error_fail(error, ERROR_MALFORMED, "A header holds a NUL or a carriage return.");

    if (!request->target)
        return read_first_line(request, buffer_str(line), error);
    if (line->size > 0)
        return read_header(request, line->data, limits, error);
    request->head_complete = true;
    return read_id(request, error) && read_framing(request, error);
}

bool request_read_head(struct request *request, struct str bytes, const struct limits *limits,
                       struct error *error)
{
    while (bytes.size > 0 && !request->head_complete) {
        const char *line_feed = memchr(bytes.data, '\n', bytes.size);
        const size_t size = line_feed ? (size_t)(line_feed - bytes.data) + 1 : bytes.size;
        request->head_size += size;
        if (request->head_size > limits->head_size) {
            request->status = HTTP_HEADERS_TOO_LARGE;
            return error_fail(error, ERROR_TOO_LARGE,
                              "The headers have over %zu bytes, the server's "
                              "--h11-max-incomplete-event-size.",
                              limits->head_size);
        }

        buffer_append(&request->line, str_slice(bytes, 0, size));
        bytes = str_slice(bytes, size, bytes.size);
        if (line_feed) {
            if (!read_line(request, limits, error))
                return false;
            buffer_truncate(&request->line, 0);
        }
    }
    return true;
}
