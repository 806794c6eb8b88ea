/* Decides who answers a request. */
#pragma once

#include "server/exchange.h"

struct routes {
    const struct api *api;
    struct exchanges *exchanges;
};

/* evhttp's callback; `context` is a `struct routes`. */
void routes_handle(struct evhttp_request *request, void *context);
