/* Messages over a TCP connection, which is a descriptor. Every call blocks. One thread may send
 * while another receives, and `shutdown` from a third makes both fail. */
#pragma once

#include "base/str.h"

enum {
    NO_LINK = -1
};

/* A NULL host is every interface. A `port` of 0 is replaced with a free one. */
int link_listen(const char *host, int *port, struct error *error);

/* NO_LINK if nobody came within that time. */
int link_accept(int listener, int milliseconds);

int link_dial(const char *host, int port, struct error *error);

/* Whether a receive would find something, or the end, within that time. */
bool link_wait(int link, int milliseconds);

bool link_send(int link, struct str message);

/* Replaces what the buffer holds. Only for a peer that has proved itself. */
bool link_receive(int link, struct buffer *message);

/* For a stranger: a message of exactly `size` bytes, within that time. */
bool link_receive_greeting(int link, void *to, size_t size, int milliseconds);
