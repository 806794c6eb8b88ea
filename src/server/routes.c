/* Checks what HTTP itself says of a request, then answers it at once or opens an exchange. */
#include "server/routes.h"

#include <event2/buffer.h>
#include <event2/keyvalq_struct.h>

#include "api/errors.h"
#include "server/bounds.h"
#include "server/metrics.h"
#include "server/reply.h"

/* What a GET reaches. These are quick enough for the loop's thread. */
static const struct page {
    const char *path;
    const char *content_type;
    void (*write)(const struct api *api, struct buffer *out); /* NULL for an empty body */
} pages[] = {
    {"/health", "text/plain", NULL},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", metrics_write},
    {"/v1/models", REPLY_JSON, api_write_models},
};

static const struct page *find_page(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(pages); i++) {
        if (strcmp(path, pages[i].path) == 0)
            return &pages[i];
    }
    return NULL;
}

static void send_page(const struct api *api, const struct page *page,
                      struct evhttp_request *request)
{
    struct buffer body = {0};
    if (page->write)
        page->write(api, &body);
    reply_send(request, HTTP_OK, page->content_type, buffer_str(&body));
    buffer_free(&body);
}

static void refuse_method(struct evhttp_request *request, const char *path, const char *allowed)
{
    struct error error = {0};
    error_set(&error, ERROR_INVALID, "%s takes only %s.", path, allowed);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", allowed);
    reply_error(request, HTTP_BADMETHOD, &error);
}

/* evhttp believes the first length that it finds. If a proxy believed another, the two would
 * disagree on where the next request starts. */
static bool check_framing(struct evhttp_request *request, struct error *error)
{
    int lengths = 0;
    const struct evkeyval *header = evhttp_request_get_input_headers(request)->tqh_first;
    for (; header; header = header->next.tqe_next) {
        lengths += evutil_ascii_strcasecmp(header->key, "Content-Length") == 0 ||
                   evutil_ascii_strcasecmp(header->key, "Transfer-Encoding") == 0;
    }
    if (lengths <= 1)
        return true;

    evhttp_add_header(evhttp_request_get_output_headers(request), "Connection", "close");
    return error_fail(error, ERROR_MALFORMED,
                      "A request may have one Content-Length or one Transfer-Encoding, not more.");
}

/* A web page may send other types without its browser asking our permission. */
static bool check_body(struct evhttp_request *request, struct error *error)
{
    const char *type =
        evhttp_find_header(evhttp_request_get_input_headers(request), "Content-Type");
    const size_t length = strlen(REPLY_JSON);
    if (!type || strcspn(type, "; ") != length ||
        evutil_ascii_strncasecmp(type, REPLY_JSON, length) != 0)
        return error_fail(error, ERROR_MALFORMED, "The Content-Type must be " REPLY_JSON ".");

    const size_t size = evbuffer_get_length(evhttp_request_get_input_buffer(request));
    if (size > MAX_BODY_SIZE)
        return error_fail(error, ERROR_TOO_LARGE, "The body has %zu bytes; the limit is %d MiB.",
                          size, MAX_BODY_SIZE >> 20);
    return true;
}

/* False if the request has yet to be answered, with the error. */
static bool dispatch(const struct routes *routes, struct evhttp_request *request,
                     struct error *error)
{
    const enum evhttp_cmd_type method = evhttp_request_get_command(request);
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    path = path ? path : "";

    const struct page *page = find_page(path);
    if (page) {
        if (method == EVHTTP_REQ_GET || method == EVHTTP_REQ_HEAD)
            send_page(routes->api, page, request);
        else
            refuse_method(request, path, "GET, HEAD");
        return true;
    }

    const enum endpoint endpoint = call_find_endpoint(path);
    if (endpoint == ENDPOINT_NONE)
        return error_fail(error, ERROR_NOT_FOUND, "This server has no route %.200s", path);
    if (method != EVHTTP_REQ_POST) {
        refuse_method(request, path, "POST");
        return true;
    }
    return check_body(request, error) &&
           exchanges_open(routes->exchanges, request, endpoint, error);
}

void routes_handle(struct evhttp_request *request, void *context)
{
    struct error error = {0};
    if (!check_framing(request, &error) || !dispatch(context, request, &error))
        reply_error(request, errors_status(&error), &error);
}
