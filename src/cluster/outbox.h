/* Sends messages on a link, in order, from a thread of its own, so that the caller never waits for
 * the other side to read. */
#pragma once

#include "base/str.h"

struct outbox *outbox_create(int link, struct error *error);

/* Waits until all has left, or the link has failed. */
void outbox_free(struct outbox *outbox);

void outbox_send(struct outbox *outbox, struct str message);
