/* Checks what HTTP itself says of a request, then answers it at once or opens an exchange. */
#include "server/routes.h"

#include <strings.h>

#include "base/clock.h"
#include "base/log.h"
#include "server/pages.h"
#include "server/reply.h"
#include "server/unsupported.h"
#include "server/web.h"

const struct error routes_shutting_down = {ERROR_UNAVAILABLE,
                                           .message = "The server is shutting down."};

/* One of the two, or neither for a preflight. */
struct destination {
    const struct page *page;
    enum endpoint endpoint;
};

/* A proxy may or may not have taken --root-path off. */
static const char *local_path(const struct routes *routes, const char *path)
{
    if (!routes->options->root_path || pages_find(path) ||
        call_find_endpoint(path) != ENDPOINT_NONE)
        return path;
    struct str root = str_from(routes->options->root_path);
    root.size -= str_ends_with(root, STR("/"));
    if (str_equal(str_from(path), root))
        return "/";
    return str_starts_with(str_from(path), root) ? path + root.size : path;
}

static bool check_method(struct request *request, const char *allowed, struct error *error)
{
    for (const char *rest = allowed; *rest; rest += strspn(rest, ", ")) {
        const struct str method = {rest, strcspn(rest, ",")};
        if (str_equal(method, str_from(request->method)))
            return true;
        rest += method.size;
    }
    request->status = HTTP_BADMETHOD;
    request_add_reply_header(request, "Allow", allowed);
    return error_fail(error, ERROR_INVALID, "%s takes only %s.", request->path, allowed);
}

/* A web page may send other types without its browser asking our permission. */
static bool check_content_type(const struct request *request, struct error *error)
{
    const char *type = request_header(request, "Content-Type");
    const size_t length = strlen(REPLY_JSON);
    return (type && strcspn(type, "; ") == length && strncasecmp(type, REPLY_JSON, length) == 0) ||
           error_fail(error, ERROR_MALFORMED, "The Content-Type must be " REPLY_JSON ".");
}

/* Everything that can be decided from the head. The key comes first, so that a stranger learns
 * nothing, not even which routes there are. */
static bool resolve(const struct routes *routes, struct request *request, struct destination *to,
                    struct error *error)
{
    *to = (struct destination){.endpoint = ENDPOINT_NONE};
    if (cors_is_preflight(request))
        return true;

    const char *path = local_path(routes, request->path);
    to->page = pages_find(path);
    const bool open = to->page && to->page->open;
    if (!open && !keys_accept(routes->keys, request_header(request, "Authorization")))
        return error_fail(error, ERROR_DENIED, "Unauthorized");
    const bool late = routes->drain_start > 0 && request->start >= routes->drain_start;
    const bool needs_engine = !(to->page && to->page->while_draining);
    if (needs_engine && !engine_check(routes->api->engine, error))
        return false;
    if (late && needs_engine) {
        *error = routes_shutting_down;
        return false;
    }
    if (!open && !connection_claim_place(request->connection, error))
        return false;
    if (to->page)
        return check_method(request, to->page->methods, error);

    to->endpoint = call_find_endpoint(path);
    if ((to->endpoint & ENDPOINTS_OF_ADAPTERS) && !routes->options->adapter_updates)
        return error_fail(error, ERROR_NOT_FOUND, "%s needs VLLM_ALLOW_RUNTIME_LORA_UPDATING=1.",
                          path);
    if (to->endpoint != ENDPOINT_NONE)
        return check_method(request, "POST", error) && check_content_type(request, error) &&
               exchanges_check_room(routes->exchanges, error);

    const char *feature = unsupported_feature(path);
    if (feature)
        return error_fail(error, ERROR_UNSUPPORTED, "%.200s (%s) is not supported.", path, feature);
    return error_fail(error, ERROR_NOT_FOUND, "This server has no route %.200s", path);
}

static bool screen(void *routes, struct request *request, struct error *error)
{
    /* It is only large by its headers. */
    if (request->declared_body_size == 0 && !request_header(request, "Transfer-Encoding"))
        return true;

    struct destination to;
    return resolve(routes, request, &to, error) &&
           (to.endpoint != ENDPOINT_NONE ||
            error_fail(error, ERROR_TOO_LARGE, "%.200s takes no body.", request->path));
}

/* The page's links are relative, so its address must end with a slash, as --root-path may not. */
static void send_file(struct request *request, const struct page *page)
{
    web_protect(request);
    if (str_ends_with(str_from(request->path), str_from(page->path))) {
        reply_send(request, HTTP_OK, page->content_type, str_from(page->file));
        return;
    }

    struct buffer location = {0};
    buffer_format(&location, "%s/", request->path);
    request_add_reply_header(request, "Location", location.data);
    buffer_free(&location);
    reply_send(request, HTTP_MOVETEMP, "text/plain", STR(""));
}

/* False if the request has yet to be answered, with the error. */
static bool dispatch(const struct routes *routes, struct request *request, struct error *error)
{
    struct destination to;
    if (!resolve(routes, request, &to, error))
        return false;
    if (to.endpoint != ENDPOINT_NONE) {
        if (routes->throughput)
            throughput_watch(routes->throughput);
        exchanges_open(routes->exchanges, request, to.endpoint);
        return true;
    }
    if (to.page && to.page->file) {
        send_file(request, to.page);
        return true;
    }

    struct buffer body = {0};
    const bool ok = to.page ? !to.page->write || to.page->write(routes, &body, error)
                            : cors_permit(routes->cors, request, error);
    if (ok)
        reply_send(request, HTTP_OK, to.page ? to.page->content_type : "text/plain",
                   buffer_str(&body));
    buffer_free(&body);
    return ok;
}

static void answer(void *context, struct request *request, const struct error *fault)
{
    const struct routes *routes = context;
    cors_label(routes->cors, request);
    if (routes->options->send_request_ids)
        request_add_reply_header(request, "X-Request-Id", request->id);
    struct error no_place = {0};
    if (!connection_claim_place(request->connection, &no_place))
        request_add_reply_header(request, "Connection", "close");

    struct error error = {0};
    if (fault || !dispatch(routes, request, &error))
        reply_error(request, fault ? fault : &error);
}

/* 499 is nginx's status for a client that left before its answer. */
static void log_request(void *context, const struct request *request)
{
    const struct routes *routes = context;
    if (!routes->options->log_requests)
        return;
    const struct page *page = pages_find(local_path(routes, request->path));
    if (!(page && page->polled && request->status == HTTP_OK))
        log_info("request %s: %.20s %.200s %d in %.3f s", request->id, request->method,
                 request->path, request->status ? request->status : 499,
                 clock_seconds() - request->start);
}

struct handler routes_handler(struct routes *routes)
{
    return (struct handler){screen, answer, log_request, routes};
}
