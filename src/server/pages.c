/* The table of pages. A new one is a row, and is guarded unless that says otherwise. */
#include "server/pages.h"

#include "api/metrics.h"
#include "api/tokenize.h"
#include "server/reply.h"
#include "server/web.h"

#define PROMETHEUS_TEXT "text/plain; version=0.0.4; charset=utf-8"

static bool write_metrics(const struct routes *routes, struct buffer *out, struct error *error)
{
    metrics_write(routes->api, out);
    return true;
}

static bool write_models(const struct routes *routes, struct buffer *out, struct error *error)
{
    api_write_models(routes->api, out);
    return true;
}

static bool write_version(const struct routes *routes, struct buffer *out, struct error *error)
{
    buffer_append(out, STR("{\"version\":\"" SAMEWISE_VERSION "\"}"));
    return true;
}

static bool write_load(const struct routes *routes, struct buffer *out, struct error *error)
{
    buffer_format(out, "{\"server_load\":%d}", exchanges_count(routes->exchanges));
    return true;
}

/* Routers ask this of every server. One that has no sleep mode is awake. */
static bool write_awake(const struct routes *routes, struct buffer *out, struct error *error)
{
    buffer_append(out, STR("{\"is_sleeping\":false}"));
    return true;
}

static bool write_tokenizer_info(const struct routes *routes, struct buffer *out,
                                 struct error *error)
{
    if (!routes->options->tokenizer_info)
        return error_fail(error, ERROR_NOT_FOUND,
                          "/tokenizer_info needs --enable-tokenizer-info-endpoint.");
    tokenize_write_info(routes->api, out);
    return true;
}

static bool reset_prefix_cache(const struct routes *routes, struct buffer *out, struct error *error)
{
    if (!routes->options->dev_mode)
        return error_fail(error, ERROR_NOT_FOUND,
                          "/reset_prefix_cache needs VLLM_SERVER_DEV_MODE=1.");
    api_reset_prefix_cache(routes->api, out);
    return true;
}

static const struct page pages[] = {
    {"/health", PAGE_GET, "text/plain", .open = true},
    {"/ping", PAGE_GET ", POST", "text/plain", .open = true},
    {"/metrics", PAGE_GET, PROMETHEUS_TEXT, write_metrics, .open = true, .while_draining = true,
     .polled = true},
    {"/load", PAGE_GET, REPLY_JSON, write_load, .while_draining = true},
    {"/version", PAGE_GET, REPLY_JSON, write_version},
    {"/is_sleeping", PAGE_GET, REPLY_JSON, write_awake},
    {"/v1/models", PAGE_GET, REPLY_JSON, write_models},
    {"/tokenizer_info", PAGE_GET, REPLY_JSON, write_tokenizer_info},
    {"/reset_prefix_cache", "POST", REPLY_JSON, reset_prefix_cache},
};

const struct page *pages_find(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(pages); i++) {
        if (strcmp(path, pages[i].path) == 0)
            return &pages[i];
    }
    return web_find(path);
}
