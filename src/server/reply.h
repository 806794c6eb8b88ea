/* Sends responses through evhttp. For the loop's thread only. A request is gone once its response
 * has been ended. */
#pragma once

#include <event2/http.h>

#include "base/str.h"

#define REPLY_JSON "application/json"

void reply_send(struct evhttp_request *request, int status, const char *content_type,
                struct str body);

/* Sends vLLM's error body. `status` is errors_status, unless HTTP has a more exact one. */
void reply_error(struct evhttp_request *request, int status, const struct error *error);

void reply_start_stream(struct evhttp_request *request);

/* `drained` is called when everything sent so far has left for the client. */
void reply_send_events(struct evhttp_request *request, struct str events,
                       void (*drained)(struct evhttp_connection *, void *), void *context);

void reply_end_stream(struct evhttp_request *request, struct str last_events);

/* The bytes that have been sent, but that the client's socket has not yet taken. */
size_t reply_unsent_size(struct evhttp_request *request);
