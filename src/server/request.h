/* A request, from its first byte to the last of its answer. evhttp shows one only when it has all
 * of it, and refuses in HTML, so the head (the first line and the headers) is also read here as it
 * arrives. For the loop's thread only. */
#pragma once

#include <event2/http.h>
#include <event2/keyvalq_struct.h>

#include "base/str.h"
#include "server/options.h"

enum {
    MAX_REQUEST_ID_SIZE = 256
};

struct request {
    struct connection *connection;
    double start;                     /* by clock_seconds */
    char id[MAX_REQUEST_ID_SIZE + 1]; /* X-Request-Id, or else random; printable ASCII */

    const char *method, *path; /* empty until the first line is in; the path has no query */
    struct evkeyvalq headers;
    bool head_complete;
    size_t head_size, declared_body_size; /* a body in chunks declares none */
    struct evhttp_request *whole;         /* NULL until the body is in too */

    /* Set this before an error where HTTP has a more exact status than errors_status. */
    int status;
    struct evkeyvalq reply_headers;

    /* Called, if set, when the connection closes. The request is gone after that. */
    void (*on_closed)(void *context);
    void *context;

    /* Private. */
    struct buffer line, first_line;
    struct evhttp_uri *target;
    int header_count;
};

struct request *request_create(struct connection *connection);
void request_free(struct request *request);

/* Takes the next bytes from the client, and ignores those past the head. Fails on a head that is
 * past a limit, or that another server might read otherwise. */
bool request_read_head(struct request *request, struct str bytes, const struct limits *limits,
                       struct error *error);

/* NULL if there is none. */
const char *request_header(const struct request *request, const char *name);

void request_add_reply_header(struct request *request, const char *name, const char *value);
