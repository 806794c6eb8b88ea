/* Which addresses count as public. Nothing here connects to any. */
#include "media/address.h"

#include <arpa/inet.h>

#include "base/memory.h"
#include "unit.h"

/* A range that is not public, and its neighbours where those are. */
struct range {
    const char *before, *first, *last, *after;
};

static const struct range ipv4_ranges[] = {
    {NULL, "0.0.0.0", "0.255.255.255", "1.0.0.0"},
    {"9.255.255.255", "10.0.0.0", "10.255.255.255", "11.0.0.0"},
    {"100.63.255.255", "100.64.0.0", "100.127.255.255", "100.128.0.0"},
    {"126.255.255.255", "127.0.0.0", "127.255.255.255", "128.0.0.0"},
    {"168.63.129.15", "168.63.129.16", "168.63.129.16", "168.63.129.17"},
    {"169.253.255.255", "169.254.0.0", "169.254.255.255", "169.255.0.0"},
    {"172.15.255.255", "172.16.0.0", "172.31.255.255", "172.32.0.0"},
    {"191.255.255.255", "192.0.0.0", "192.0.0.255", "192.0.1.0"},
    {"192.0.1.255", "192.0.2.0", "192.0.2.255", "192.0.3.0"},
    {"192.88.98.255", "192.88.99.0", "192.88.99.255", "192.88.100.0"},
    {"192.167.255.255", "192.168.0.0", "192.168.255.255", "192.169.0.0"},
    {"198.17.255.255", "198.18.0.0", "198.19.255.255", "198.20.0.0"},
    {"198.51.99.255", "198.51.100.0", "198.51.100.255", "198.51.101.0"},
    {"203.0.112.255", "203.0.113.0", "203.0.113.255", "203.0.114.0"},
    {"223.255.255.255", "224.0.0.0", "255.255.255.255", NULL},
};

static const struct range ipv6_ranges[] = {
    {NULL, "::", "::1", NULL},
    {NULL, "::1.0.0.0", "::ffff:0:1.0.0.0", NULL}, /* forms of IPv4 that no network routes */
    {NULL, "64:ff9b:1::", "64:ff9b:1::1.0.0.0", NULL},
    {NULL, "100::", "1fff:ffff::", "2000::"},
    {"2000:ffff::", "2001::", "2001:1ff:ffff::", "2001:200::"},
    {"2001:db7:ffff::", "2001:db8::", "2001:db8:ffff::", "2001:db9::"},
    {"3ffe:ffff::", "3fff::", "3fff:fff:ffff::", "3fff:1000::"},
    {"3fff:ffff::", "4000::", "5f00::", NULL},
    {NULL, "fc00::", "fdff:ffff::", NULL},
    {NULL, "fe80::", "feff:ffff::", NULL},
    {NULL, "ff00::", "ffff:ffff::", NULL},
};

static bool is_public_ipv4(const char *text)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    assert_int_equal(inet_pton(AF_INET, text, &address.sin_addr), 1);
    return address_is_public((const struct sockaddr *)&address);
}

static bool is_public_ipv6(const char *text)
{
    struct sockaddr_in6 address = {.sin6_family = AF_INET6};
    assert_int_equal(inet_pton(AF_INET6, text, &address.sin6_addr), 1);
    return address_is_public((const struct sockaddr *)&address);
}

static bool is_public_inside(const char *prefix, int offset, const char *ipv4)
{
    struct sockaddr_in6 address = {.sin6_family = AF_INET6};
    assert_int_equal(inet_pton(AF_INET6, prefix, &address.sin6_addr), 1);
    assert_int_equal(inet_pton(AF_INET, ipv4, address.sin6_addr.s6_addr + offset), 1);
    return address_is_public((const struct sockaddr *)&address);
}

static bool is_public_mapped(const char *text)
{
    return is_public_inside("::ffff:0:0", 12, text);
}

static bool is_public_by_nat64(const char *text)
{
    return is_public_inside("64:ff9b::", 12, text);
}

static bool is_public_by_6to4(const char *text)
{
    return is_public_inside("2002::1", 2, text);
}

static void check(const struct range *ranges, size_t count, bool (*is_public)(const char *))
{
    for (const struct range *range = ranges; range < ranges + count; range++) {
        if (is_public(range->first) || is_public(range->last))
            fail_msg("the range from %s is taken for public", range->first);
        if ((range->before && !is_public(range->before)) ||
            (range->after && !is_public(range->after)))
            fail_msg("the range from %s is too wide", range->first);
    }
}

TEST(ipv4_ranges_end_where_the_registry_says)
{
    check(ipv4_ranges, COUNT_OF(ipv4_ranges), is_public_ipv4);
}

TEST(ipv6_ranges_end_where_the_registry_says)
{
    check(ipv6_ranges, COUNT_OF(ipv6_ranges), is_public_ipv6);
}

TEST(ipv4_inside_ipv6_is_judged_as_ipv4)
{
    check(ipv4_ranges, COUNT_OF(ipv4_ranges), is_public_mapped);
    check(ipv4_ranges, COUNT_OF(ipv4_ranges), is_public_by_nat64);
    check(ipv4_ranges, COUNT_OF(ipv4_ranges), is_public_by_6to4);
}

TEST(other_families_are_not_public)
{
    assert_false(address_is_public(&(struct sockaddr){.sa_family = AF_UNIX}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ipv4_ranges_end_where_the_registry_says),
        cmocka_unit_test(ipv6_ranges_end_where_the_registry_says),
        cmocka_unit_test(ipv4_inside_ipv6_is_judged_as_ipv4),
        cmocka_unit_test(other_families_are_not_public),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
