/* The HTTP server. One thread runs its loop and never blocks; slow work goes to workers. */
#pragma once

#include "api/api.h"
#include "server/options.h"

struct server;

/* Checks the options and takes the address, so that a fault shows before a model is loaded. Clients
 * that connect from now on wait for server_run. The options must outlive the server, and their
 * limits on bodies may change until then. */
struct server *server_create(const struct server_options *options, struct error *error);

/* Logs "ready at URL" and serves until SIGINT or SIGTERM. Then it refuses new requests, gives the
 * open ones `drain_seconds` to finish, and ends the rest with an error. A second signal goes to the
 * handler that was in place before this call. If a rank is lost, it answers 503 for two seconds,
 * and then fails. */
bool server_run(struct server *server, const struct api *api, struct error *error);

/* Removes the Unix socket's file, if there is one, as server_free does. For a signal handler. */
void server_remove_socket(const struct server *server);

void server_free(struct server *server);
