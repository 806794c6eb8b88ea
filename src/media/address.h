/* Which addresses a request may make the server connect to. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* Whether it is an IPv4 or IPv6 address of one host on the public internet. An IPv6 address that
 * stands for an IPv4 one is judged as that. */
bool address_is_public(const struct sockaddr *address);
