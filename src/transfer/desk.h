/* A server's desk: the thread that deals with other servers about leases, and tells its own ports
 * what to do. It knows blocks only as numbers. Any thread may call, and no call waits. */
#pragma once

#include "base/mailbox.h"
#include "transfer/protocol.h"

struct desk;

/* How the desk answers: `post` must have the errand run later, and in order. */
struct courier {
    void (*post)(void *context, struct errand errand);
    void *context;
};

struct desk_options {
    struct transfer_options transfer;
    struct terms terms;
    const int *ports; /* a link to each, which the caller closes after desk_free */
    int port_count;
    struct courier courier;
};

struct desk *desk_create(const struct desk_options *options, struct error *error);

/* Ends the thread. Whatever is open or is asked later fails, once desk_drain runs it. */
void desk_stop(struct desk *desk);

/* Returns whether there was anything to do. */
bool desk_drain(struct desk *desk);

/* After a drain that found nothing, with every borrowing dropped. */
void desk_free(struct desk *desk);

struct side_channel desk_side_channel(const struct desk *desk);

/* While what we have claimed ourselves waits for blocks, no lease is renewed. Otherwise two servers
 * whose caches are full of leases for each other would wait for ever. */
void desk_set_starved(struct desk *desk, bool is_starved);

/* A prompt that we lend. The desk has it from desk_lend until it posts `on_return`. */
struct loan {
    uint64_t request;
    struct claim claim;            /* what a borrower must show */
    struct buffer holding, scores; /* the second is for `claim.prompt_logprobs` */
    struct errand on_return;
    bool has_expired; /* set by the desk */
};

void desk_lend(struct desk *desk, struct loan *loan);

/* Ends a request's loan, if it has one. */
void desk_recall(struct desk *desk, uint64_t request);

/* Ends the loans that share the ticket's secret, since the rest of their request cannot go on. */
void desk_sacrifice(struct desk *desk, const struct ticket *ticket);

/* A prompt that we borrow. Each of the three calls posts `on_done` once, and after the last the
 * desk no longer knows it. A drop may follow a claim at once, but must wait for a pull. */
struct borrowing {
    struct lease lease;
    struct claim claim;
    struct buffer holding; /* for the pull */

    /* Set by the desk. */
    struct error error;
    struct buffer scores; /* from the claim, if the lender has them */
    uint64_t bytes;       /* from the pull */
    struct debt *state;
};

void desk_claim(struct desk *desk, struct borrowing *borrowing, struct errand on_done);
void desk_pull(struct desk *desk, struct borrowing *borrowing, struct errand on_done);
void desk_drop(struct desk *desk, struct borrowing *borrowing, struct errand on_done);

/* Gives a lease back unused. Its ticket may be for EVERY_PROMPT. */
void desk_decline(struct desk *desk, const struct lease *lease);
