/* What passes between desks and ports. Each server has a desk, and each process with a KV cache a
 * port. Only equal versions deal with each other, so structs go as they lie.
 *
 * Desk to desk, on a TCP connection for each lease: the lender's greeting; a claim; a grant. Empty
 * messages then renew the lease, and closing the connection ends it.
 * Desk to port, on a link: a setup; a receipt with the port's card. Then orders, each with a
 * receipt. Port to port, over the fabric: see piece.h. */
#pragma once

#include "backend/backend.h"
#include "transfer/lease.h"

enum term {
    TERM_VERSION, /* first, so that every version finds it */
    TERM_LAYOUT,
    TERM_WEIGHTS,
    TERM_QUANTIZATION,
    TERM_KV_CACHE_DTYPE,
    TERM_CACHE_TYPE, /* after those two, which change it */
    TERM_DTYPE,
    TERM_LORA_DTYPE,
    TERMS,
};

enum {
    TERM_SIZE = 32,
    PROMPT_DIGEST_SIZE = 32,
};

/* All that must be equal for two servers to share keys and values. The back end need not be. */
struct terms {
    char texts[TERMS][TERM_SIZE];
};

#define LENDER_MARK "samewise lends"

/* The lender speaks first, so that nothing is ever sent to a port that is something else. */
struct lender_greeting {
    char mark[16];
    struct terms terms;
};

struct claim {
    struct ticket ticket;
    uint8_t digest[PROMPT_DIGEST_SIZE]; /* of the prompt and its adapter */
    int32_t prompt_logprobs;            /* as in the request */
    int32_t declines;                   /* gives the lease back unused, and gets no grant */
};

/* The cards of the lender's ports follow, and then the prompt's scores if it has those wanted. */
struct grant {
    char refusal[128]; /* or empty */
    double lease_seconds;
    uint64_t cards_size;
};

/* For each token of a prompt but the first. Its top logprobs follow. */
struct prompt_score {
    float logprob;
    int32_t rank, top_count;
};

/* The port's address on the fabric follows, and then an int32 for each KV head that it has. Heads
 * are numbered through all the layers of the whole model. */
struct card {
    uint32_t address_size, head_count;
};

struct port_setup {
    bool loopback_only;
    double timeout_seconds;
};

/* Where some of a prompt's tiles lie. A block table of `entries` follows for each cache group. */
struct holding {
    int32_t first_tiles[MAX_CACHE_GROUPS];
    int32_t tokens; /* where the last tile's end */
    int32_t entries;
};

struct port_order {
    enum {
        ORDER_OPEN,  /* with a holding, which the ticket may then read */
        ORDER_CLOSE, /* after its receipt the port no longer reads those blocks */
        ORDER_PULL,  /* with a holding and a grant's cards; likewise it no longer writes them */
    } kind;
    struct ticket ticket;
    uint64_t id;
};

struct port_receipt {
    uint64_t id;
    uint64_t bytes; /* that were pulled */
    struct error error;
};

/* Moves `size` bytes off the front of a message from outside, if it has them. */
static inline bool protocol_take(struct str *from, void *to, size_t size)
{
    if (from->size < size)
        return false;
    str_take(from, to, size);
    return true;
}
