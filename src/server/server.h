/* The HTTP server. One thread runs its loop and never blocks; slow work goes to workers. */
#pragma once

#include "api/api.h"

struct server;

struct server_options {
    const char *host;
    int port;         /* 0 picks a free one */
    int max_requests; /* running and waiting together; more are answered with 429 */
};

/* Takes the port, so that a clash shows before a model is loaded. Clients that connect from now on
 * wait for server_run. */
struct server *server_create(const struct server_options *options, struct error *error);

/* Logs "ready at URL" and serves until SIGINT or SIGTERM, which cancel the remaining requests. */
bool server_run(struct server *server, const struct api *api, struct error *error);

void server_free(struct server *server);
