/* What a team and its members say to each other. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Each member has a link for each. So none waits behind another, and a rank that has nothing to do
 * sleeps in `recv`, where in MPI it would spin. */
enum channel {
    CHANNEL_PULSE,
    CHANNEL_STEPS,
    CHANNEL_ADAPTERS,
    CHANNEL_TRANSFERS,
    CHANNELS,
};

enum {
    SECRET_SIZE = 33,
    PULSE_MILLISECONDS = 500,
};

/* Holds "SECRET PORT" for the ranks that a server starts. */
#define INVITATION_VARIABLE "SAMEWISE_INVITATION"

struct invitation {
    char host[256];
    int port;
    char secret[SECRET_SIZE]; /* in hexadecimal */
};

/* The first message on each link. */
struct greeting {
    char secret[SECRET_SIZE];
    char version[31];
    int32_t rank, channel;
};

/* A member's sign of life, with its traffic so far. A message the other way is a goodbye. */
struct pulse {
    uint64_t bytes, messages;
    struct error failure; /* if it cannot go on */
};
