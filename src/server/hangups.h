/* Closes a connection as soon as its client leaves, which evhttp notices only when it next writes.
 * Closing calls the connection's close callback. For the loop's thread only. */
#pragma once

#include <event2/http.h>

#include "base/error.h"

struct hangups;

struct hangups *hangups_create(struct event_base *loop, struct error *error);
void hangups_free(struct hangups *hangups);

/* A watched connection must be forgotten before it is freed, at the latest by its close callback.
 */
bool hangups_watch(struct hangups *hangups, struct evhttp_connection *connection,
                   struct error *error);
void hangups_forget(struct hangups *hangups, struct evhttp_connection *connection);
