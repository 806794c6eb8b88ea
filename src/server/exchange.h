/* An exchange ties an HTTP request to its call in the api layer, until the answer is complete or
 * the client leaves. For the loop's thread only. */
#pragma once

#include <event2/http.h>

#include "api/call.h"

/* All the open exchanges, and the workers that they share. */
struct exchanges;

struct exchanges *exchanges_create(struct event_base *loop, const struct api *api, int max_open,
                                   struct error *error);

/* Cancels the open exchanges, and closes their connections. */
void exchanges_free(struct exchanges *exchanges);

/* Takes on the request, and answers it in time. If this fails, the caller must answer. */
bool exchanges_open(struct exchanges *exchanges, struct evhttp_request *request,
                    enum endpoint endpoint, struct error *error);
