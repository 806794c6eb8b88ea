/* The routes that take no body, and are quick enough for the loop's thread. Those that take one are
 * the api layer's endpoints. */
#pragma once

#include "server/routes.h"

#define PAGE_GET "GET, HEAD"

struct page {
    const char *path;
    const char *methods; /* as in an Allow header */
    const char *content_type;
    /* NULL for an empty body. */
    bool (*write)(const struct routes *routes, struct buffer *out, struct error *error);
    const char *file; /* in its place, the text of one of the web page's files */
    bool open;        /* needs no key, and answers past --max-connections */
    bool while_draining;
    bool polled; /* so often that the log has only its failures */
};

/* NULL if there is none. */
const struct page *pages_find(const char *path);
