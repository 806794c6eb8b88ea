/* Tells public addresses from the rest, after IANA's registries of special-purpose addresses. */
#include "media/address.h"

#include <netinet/in.h>
#include <stdint.h>

#include "base/memory.h"

struct prefix {
    uint8_t bytes[16];
    int bits;
};

static const struct prefix special_ipv4[] = {
    {{0}, 8},                 /* this host */
    {{10}, 8},                /* private */
    {{100, 64}, 10},          /* shared by carriers and clouds */
    {{127}, 8},               /* loopback */
    {{168, 63, 129, 16}, 32}, /* Azure's services to its own machines */
    {{169, 254}, 16},         /* link-local, where clouds keep metadata */
    {{172, 16}, 12},          /* private */
    {{192, 0, 0}, 24},        /* protocol assignments */
    {{192, 0, 2}, 24},        /* documentation */
    {{192, 88, 99}, 24},      /* 6to4 relays */
    {{192, 168}, 16},         /* private */
    {{198, 18}, 15},          /* benchmarks */
    {{198, 51, 100}, 24},     /* documentation */
    {{203, 0, 113}, 24},      /* documentation */
    {{224}, 3},               /* multicast, reserved and broadcast */
};

/* The four bytes after these prefixes are an IPv4 address. */
static const struct prefix carriers_of_ipv4[] = {
    {{[10] = 0xff, 0xff}, 96},      /* mapped */
    {{0x00, 0x64, 0xff, 0x9b}, 96}, /* NAT64 */
    {{0x20, 0x02}, 16},             /* 6to4 */
};

/* Loopback, link-local, unique local and multicast addresses all lie outside it. */
static const struct prefix global_ipv6 = {{0x20}, 3};

static const struct prefix special_ipv6[] = {
    {{0x20, 0x01}, 23},             /* protocol assignments, Teredo among them */
    {{0x20, 0x01, 0x0d, 0xb8}, 32}, /* documentation */
    {{0x3f, 0xff}, 20},             /* documentation */
};

static const struct prefix *find_prefix(const uint8_t *address, const struct prefix *prefixes,
                                        size_t count)
{
    for (const struct prefix *prefix = prefixes; prefix < prefixes + count; prefix++) {
        int bit = 0;
        while (bit < prefix->bits &&
               !((address[bit / 8] ^ prefix->bytes[bit / 8]) & (0x80 >> bit % 8)))
            bit++;
        if (bit == prefix->bits)
            return prefix;
    }
    return NULL;
}

static bool is_public_ipv4(const uint8_t *address)
{
    return !find_prefix(address, special_ipv4, COUNT_OF(special_ipv4));
}

static bool is_public_ipv6(const uint8_t *address)
{
    const struct prefix *carrier =
        find_prefix(address, carriers_of_ipv4, COUNT_OF(carriers_of_ipv4));
    if (carrier)
        return is_public_ipv4(address + carrier->bits / 8);
    return find_prefix(address, &global_ipv6, 1) &&
           !find_prefix(address, special_ipv6, COUNT_OF(special_ipv6));
}

bool address_is_public(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return is_public_ipv4((const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr);
    return address->sa_family == AF_INET6 &&
           is_public_ipv6(((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr);
}
