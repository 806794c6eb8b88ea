/* What the files of the desk share. All of it but desk_post is for the desk's thread. */
#pragma once

#include <sys/queue.h>

#include "transfer/desk.h"
#include "transfer/line.h"
#include "transfer/networks.h"

/* An order that every port gets, until they have all answered. */
struct round {
    LIST_ENTRY(round) link;
    struct port_receipt total; /* the sum of their bytes, and the first error */
    int missing;
    struct errand on_done;
};

struct desk {
    struct desk_options options;
    struct event_base *loop;
    pthread_t thread;
    struct mailbox mailbox;
    struct event *woken;
    bool has_thread, is_stopped;
    _Atomic bool is_starved;

    struct line **ports; /* NULL once one is lost, and with it the engine */
    struct buffer cards;
    LIST_HEAD(, round) rounds;
    uint64_t last_round;

    /* lender.c */
    struct evconnlistener *listener;
    struct side_channel side_channel;
    LIST_HEAD(, lent) loans;
    LIST_HEAD(, visitor) visitors;
    int strangers; /* visitors that have not claimed yet */

    /* borrower.c */
    network_list peers;
    LIST_HEAD(, debt) debts;
};

void desk_post(struct desk *desk, void (*run)(void *context), void *context);
void desk_answer(const struct desk *desk, struct errand errand);

/* `round->on_done` then runs from the loop. The order's id is filled in. */
void desk_order(struct desk *desk, struct round *round, struct port_order order, struct str rest);

bool lender_listen(struct desk *desk, struct error *error);
void lender_stop(struct desk *desk);
void borrower_stop(struct desk *desk);
