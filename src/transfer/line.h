/* The messages of cluster/link.h on an event loop, where nothing blocks. */
#pragma once

#include <event2/event.h>

#include "base/str.h"
#include "transfer/lease.h"

struct line;

/* Both run from the loop, and may free the line. Nothing comes after the second. */
struct line_owner {
    void (*on_message)(void *context, struct str message);
    void (*on_end)(void *context, const char *why);
    void *context;
    size_t max_size; /* of a message that arrives; a larger one ends the line */
};

/* Takes over a connected socket. */
struct line *line_open(struct event_base *loop, int socket, struct line_owner owner);

/* NULL if it fails at once, with the cause in errno. */
struct line *line_dial(struct event_base *loop, const struct side_channel *to,
                       struct line_owner owner);

/* The line ends if nothing arrives for so long; 0 is no limit, as at the start. */
void line_set_patience(struct line *line, double seconds);

void line_send(struct line *line, struct str message);

/* Drops what has not left yet. */
void line_free(struct line *line);
