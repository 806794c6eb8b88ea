/* Decides who answers a request. */
#pragma once

#include "server/cors.h"
#include "server/exchange.h"
#include "server/keys.h"
#include "server/throughput.h"

struct routes {
    const struct server_options *options;
    struct keys *keys;
    struct cors *cors;
    const struct api *api;
    struct exchanges *exchanges;
    struct throughput *throughput; /* NULL if it is not logged */
    double drain_start;            /* by clock_seconds; 0 until the server is told to stop */
};

/* What is refused or ended because the server is stopping gets this. */
extern const struct error routes_shutting_down;

/* The routes must outlive the connections that are given this. */
struct handler routes_handler(struct routes *routes);
