/* The addresses that a client's lease may make us dial. */
#pragma once

#include <netinet/in.h>

#include "base/array.h"
#include "base/error.h"

/* IPv4 is kept in its IPv6 form. */
struct network {
    struct in6_addr address;
    int bits;
};

/* Starts as `{0}`, which holds loopback alone. */
typedef ARRAY(struct network) network_list;

/* Takes "10.0.0.7", "10.0.0.0/8", the same for IPv6, or a name, which is looked up now. */
bool networks_add(network_list *networks, const char *text, struct error *error);

/* False for a name, since even to look it up would do a client's bidding. */
bool networks_hold(const network_list *networks, const char *host);
