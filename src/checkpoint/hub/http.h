/* HTTP requests to the Hub. Redirects are followed here and not by libcurl, so that the token goes
 * to the endpoint's own scheme, host and port only, and so that their headers can be read. */
#pragma once

#include "checkpoint/hub/settings.h"

struct hub_http;

/* What a chain of redirects answered. A header that never came is empty. */
struct hub_response {
    long status;      /* the last one; 0 when no server answered */
    bool from_hub;    /* the last server was the endpoint itself */
    char origin[300]; /* of the last server, for messages */
    char linked_etag[160], linked_size[32];
    char etag[160], content_length[32];
    char error_code[64], error_message[300];
};

/* Takes a piece of a 2xx response's body. To end the transfer, it sets the error and fails. */
typedef bool hub_sink(void *context, const struct hub_response *response, struct str bytes,
                      struct error *error);

struct hub_http_request {
    const char *url;
    int64_t offset; /* the first byte wanted; a server that ignores it answers 200, not 206 */
    hub_sink *sink; /* NULL for a HEAD, which stops as soon as both linked headers are known */
    void *context;
};

enum hub_outcome {
    HUB_ANSWERED, /* with any status */
    HUB_BROKEN,   /* the network failed, and a second try may do better */
    HUB_FAILED,
};

/* `settings` must outlive the result. */
struct hub_http *hub_http_create(const struct hub_settings *settings, struct error *error);
void hub_http_free(struct hub_http *http);

/* Sets the error unless the outcome is HUB_ANSWERED. */
enum hub_outcome hub_http_send(struct hub_http *http, struct hub_http_request request,
                               struct hub_response *response, struct error *error);

/* `path` with all but its slashes percent-encoded. */
const char *hub_http_escape(struct hub_http *http, const char *path, struct arena *arena);

/* The same for one part of a path, whose slashes are escaped too. */
const char *hub_http_escape_part(struct hub_http *http, struct str text, struct arena *arena);
