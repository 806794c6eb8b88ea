/* An exchange ties an HTTP request to its call in the api layer, until the answer is complete or
 * the client leaves. For the loop's thread only. */
#pragma once

#include "api/call.h"
#include "server/connections.h"

/* All the open exchanges, and the workers that they share. */
struct exchanges;

struct exchanges *exchanges_create(struct event_base *loop, const struct api *api,
                                   struct connections *connections, int max_open,
                                   struct error *error);

/* Cancels the open exchanges, without a word to their clients. */
void exchanges_free(struct exchanges *exchanges);

/* Running and waiting together. */
int exchanges_count(const struct exchanges *exchanges);

/* Fails when there are `max_open`. */
bool exchanges_check_room(const struct exchanges *exchanges, struct error *error);

/* Takes on a whole request, for which there is room, and answers it in time. */
void exchanges_open(struct exchanges *exchanges, struct request *request, enum endpoint endpoint);

/* Ends every open exchange with the error. */
void exchanges_fail(struct exchanges *exchanges, const struct error *error);
