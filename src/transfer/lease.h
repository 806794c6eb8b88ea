/* What the engine's callers know of disaggregation. A prefill server keeps a prompt's keys and
 * values under a lease, and whoever shows its ticket may pull them, once. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

enum {
    LEASE_SECRET_SIZE = 16,
    EVERY_PROMPT = -1,
    MAX_LEASE_SECONDS = 1000000,
};

struct ticket {
    uint8_t secret[LEASE_SECRET_SIZE]; /* random, for each request */
    int32_t prompt;                    /* which of the request's */
};

/* Where a server lends: its side channel. The host is a number, never a name. */
struct side_channel {
    char host[INET6_ADDRSTRLEN];
    int port;
};

struct lease {
    struct ticket ticket;
    struct side_channel lender;
    bool is_vouched_for; /* it came from a configured server, and not from a client */
};

/* The strings must outlive the engine. */
struct transfer_options {
    bool lends, borrows;

    /* The side channel, if it lends. A port of 0 is a free one. */
    const char *host;
    int port;

    /* Addresses, networks or names that a client's lease may lead to, besides loopback. */
    const char *const *peers;
    int peer_count;

    bool loopback_only; /* no peer is on another machine, so UCX need not listen there */
    double lease_seconds;
    double timeout_seconds; /* of a peer's silence */
    bool must_succeed;      /* a failed transfer fails its request */
};
