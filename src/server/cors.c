/* Cross-origin resource sharing, with the answers of Starlette's middleware, which vLLM uses. */
#include "server/cors.h"

#include <jansson.h>
#include <strings.h>

#include "base/memory.h"

/* Each list is kept as HTTP writes one, with commas. */
struct cors {
    struct buffer origins, methods, headers;
    bool credentials;
};

static bool holds(const struct buffer *list, struct str wanted)
{
    const char *rest = buffer_str(list).data;
    for (struct str item; (item = str_next_item(&rest)).size > 0;) {
        if (item.size == wanted.size && strncasecmp(item.data, wanted.data, item.size) == 0)
            return true;
    }
    return false;
}

static bool allows(const struct buffer *list, struct str wanted)
{
    return holds(list, STR("*")) || holds(list, wanted);
}

/* An origin that is copied from a browser's address bar ends with a slash. */
static void add_items(struct buffer *list, const char *text)
{
    for (struct str item; (item = str_next_item(&text)).size > 0;) {
        item.size -= str_ends_with(item, STR("/"));
        buffer_format(list, "%.*s,", STR_ARGS(item));
    }
}

static bool add_json_items(struct buffer *list, const char *text)
{
    json_t *json = json_loads(text, 0, NULL);
    bool ok = json_is_array(json);
    for (size_t i = 0; ok && i < json_array_size(json); i++) {
        const char *item = json_string_value(json_array_get(json, i));
        ok = item != NULL;
        if (ok)
            add_items(list, item);
    }
    json_decref(json);
    return ok;
}

static bool read_list(struct buffer *list, const char *flag, struct text_list texts,
                      struct error *error)
{
    for (int i = 0; i < texts.count; i++) {
        const char *text = texts.items[i];
        if (text[strspn(text, " ")] != '[')
            add_items(list, text);
        else if (!add_json_items(list, text))
            return error_fail(error, ERROR_MALFORMED,
                              "--%s: %s is not a JSON list of strings, such as '[\"*\"]'", flag,
                              text);
    }
    return true;
}

/* No browser would send anything else, so it could never match. */
static bool check_origins(const struct buffer *list, struct error *error)
{
    const char *rest = buffer_str(list).data;
    for (struct str origin; (origin = str_next_item(&rest)).size > 0;) {
        if (str_equal(origin, STR("*")) || str_equal(origin, STR("null")))
            continue;
        const size_t scheme = str_find(origin, STR("://"));
        if (scheme == STR_NOT_FOUND || memchr(origin.data, '*', origin.size) ||
            memchr(origin.data + scheme + 3, '/', origin.size - scheme - 3))
            return error_fail(error, ERROR_INVALID,
                              "--allowed-origins: %.*s is neither * nor an origin, such as "
                              "https://example.com:8443",
                              STR_ARGS(origin));
    }
    return true;
}

struct cors *cors_create(const struct cors_options *options, struct error *error)
{
    struct cors *cors = memory_alloc(1, sizeof *cors);
    cors->credentials = options->credentials;
    add_items(&cors->methods, options->methods.count ? "" : "*");
    add_items(&cors->headers, options->headers.count ? "" : "*");
    add_items(&cors->headers, "Accept, Accept-Language, Content-Language, Content-Type");

    if (read_list(&cors->origins, "allowed-origins", options->origins, error) &&
        read_list(&cors->methods, "allowed-methods", options->methods, error) &&
        read_list(&cors->headers, "allowed-headers", options->headers, error) &&
        check_origins(&cors->origins, error))
        return cors;
    cors_free(cors);
    return NULL;
}

void cors_free(struct cors *cors)
{
    buffer_free(&cors->origins);
    buffer_free(&cors->methods);
    buffer_free(&cors->headers);
    free(cors);
}

void cors_label(const struct cors *cors, struct request *request)
{
    if (cors->origins.size == 0)
        return;
    request_add_reply_header(request, "Vary", "Origin");
    const char *origin = request_header(request, "Origin");
    if (!origin || !allows(&cors->origins, str_from(origin)))
        return;

    /* With credentials, a browser takes no star. */
    const bool star = holds(&cors->origins, STR("*")) && !cors->credentials;
    request_add_reply_header(request, "Access-Control-Allow-Origin", star ? "*" : origin);
    request_add_reply_header(request, "Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
    if (cors->credentials)
        request_add_reply_header(request, "Access-Control-Allow-Credentials", "true");
}

bool cors_is_preflight(const struct request *request)
{
    return strcmp(request->method, "OPTIONS") == 0 && request_header(request, "Origin") &&
           request_header(request, "Access-Control-Request-Method");
}

static bool check_allowed(const struct buffer *list, const char *flag, struct str wanted,
                          struct error *error)
{
    return allows(list, wanted) || error_fail(error, ERROR_INVALID, "--%s does not list %.*s", flag,
                                              (int)MIN_OF(wanted.size, 200), wanted.data);
}

bool cors_permit(const struct cors *cors, struct request *request, struct error *error)
{
    const char *origin = request_header(request, "Origin");
    const char *method = request_header(request, "Access-Control-Request-Method");
    const char *headers = request_header(request, "Access-Control-Request-Headers");
    if (!check_allowed(&cors->origins, "allowed-origins", str_from(origin), error) ||
        !check_allowed(&cors->methods, "allowed-methods", str_from(method), error))
        return false;
    const char *rest = headers ? headers : "";
    for (struct str header; (header = str_next_item(&rest)).size > 0;) {
        if (!check_allowed(&cors->headers, "allowed-headers", header, error))
            return false;
    }

    request_add_reply_header(request, "Access-Control-Allow-Methods", method);
    if (headers)
        request_add_reply_header(request, "Access-Control-Allow-Headers", headers);
    request_add_reply_header(request, "Access-Control-Max-Age", "600");
    return true;
}
