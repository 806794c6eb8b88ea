/* Parses networks, and compares their prefixes. */
#include "transfer/networks.h"

#include <ctype.h>
#include <netdb.h>

#include "base/str.h"

enum {
    ALL_BITS = 128,
    IPV4_BITS = 32,
};

static struct in6_addr address_of(const struct addrinfo *found)
{
    if (found->ai_family == AF_INET6)
        return ((const struct sockaddr_in6 *)found->ai_addr)->sin6_addr;
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    memcpy(&mapped.s6_addr[12], &((const struct sockaddr_in *)found->ai_addr)->sin_addr, 4);
    return mapped;
}

/* How many of an address's last bits may be anything, or -1. */
static int free_bits(const char *slash, int family)
{
    if (!slash)
        return 0;
    char *end;
    const long bits = strtol(slash + 1, &end, 10);
    const int most = family == AF_INET6 ? ALL_BITS : IPV4_BITS;
    return isdigit((unsigned char)slash[1]) && *end == '\0' && bits <= most ? most - (int)bits : -1;
}

bool networks_add(network_list *networks, const char *text, struct error *error)
{
    const char *slash = strchr(text, '/');
    char *host = memory_copy(text, slash ? (size_t)(slash - text) : strlen(text));
    const struct addrinfo wanted = {.ai_flags = slash ? AI_NUMERICHOST : 0,
                                    .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    const int unknown = getaddrinfo(host, NULL, &wanted, &found);
    free(host);
    if (unknown)
        return error_fail(error, ERROR_INVALID,
                          "'%s' is no address, network or known name, and takes no port: %s", text,
                          gai_strerror(unknown));

    const int spare = free_bits(slash, found->ai_family);
    for (const struct addrinfo *next = found; next && spare >= 0; next = next->ai_next)
        array_push(networks, (struct network){address_of(next), ALL_BITS - spare});
    freeaddrinfo(found);
    return spare >= 0 ||
           error_fail(error, ERROR_INVALID,
                      "'%s' must end with a number of bits, as 10.0.0.0/8 does", text);
}

static bool is_within(const struct in6_addr *address, const struct network *network)
{
    for (int bit = 0; bit < network->bits; bit++) {
        if ((address->s6_addr[bit / 8] ^ network->address.s6_addr[bit / 8]) & (0x80 >> bit % 8))
            return false;
    }
    return true;
}

bool networks_hold(const network_list *networks, const char *host)
{
    const struct addrinfo wanted = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    if (getaddrinfo(host, NULL, &wanted, &found) != 0)
        return false;
    const struct in6_addr address = address_of(found);
    freeaddrinfo(found);

    bool is_held = IN6_IS_ADDR_LOOPBACK(&address) ||
                   (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == IN_LOOPBACKNET);
    for (size_t i = 0; i < networks->count; i++)
        is_held |= is_within(&address, &networks->items[i]);
    return is_held;
}
