/* Sends responses. For the loop's thread only. A request must not be used once its response has
 * been ended. */
#pragma once

#include "server/request.h"

#define REPLY_JSON "application/json"

void reply_send(struct request *request, int status, const char *content_type, struct str body);

/* Sends vLLM's error body, with the request's status if it has been given one. */
void reply_error(struct request *request, const struct error *error);

void reply_start_stream(struct request *request);

/* `drained` is called when everything sent so far has left for the client. */
void reply_send_events(struct request *request, struct str events,
                       void (*drained)(struct evhttp_connection *, void *), void *context);

/* `last_events` is not empty. */
void reply_end_stream(struct request *request, struct str last_events);

/* Ends a stream with the error as an event, and then [DONE]. */
void reply_fail_stream(struct request *request, const struct error *error);
