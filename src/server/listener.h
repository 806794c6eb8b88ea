/* The listening socket. */
#pragma once

#include <event2/http.h>

#include "base/str.h"

struct address {
    const char *host;
    int port; /* 0 picks a free one */
};

/* Makes `http` listen at the address, and appends the URL that reaches it. `http` owns the socket.
 */
bool listener_open(struct event_base *loop, struct evhttp *http, struct address address,
                   struct buffer *url, struct error *error);
