/* What the two sides of a handover share. */
#pragma once

#include "engine/handover.h"

struct handover {
    struct scheduler *scheduler;
    struct desk *desk;
    bool must_succeed;
    int pulls; /* under way */
    struct transfer_stats stats;

    /* Without ranks, the port is in this process. */
    struct port *port;
    int port_links[2];
};

struct claim handover_claim(const struct sequence *sequence, struct ticket ticket);

/* Appends a holding of the prompt but for its last token, and for the first `cached`. */
void handover_write_holding(const struct paging *paging, const struct sequence *sequence,
                            int cached, struct buffer *out);

/* lending.c and receiving.c do what the scheduler's `outside` is asked. */
void lending_begin(struct handover *handover, struct sequence *sequence);
void lending_advance(void *context, struct sequence *sequence, const struct batch *batch,
                     const struct step_chunk *chunk);
void lending_forget(struct sequence *sequence);

void receiving_fill(void *context, struct sequence *sequence);
void receiving_forget(struct sequence *sequence);
