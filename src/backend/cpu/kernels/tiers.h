/* The kernel tables that this CPU can run. */
#pragma once

#include "backend/cpu/kernels/integers.h"

enum {
    MAX_TIERS = 4
};

struct tiers {
    const struct kernels *items[MAX_TIERS]; /* portable C first, the fastest last */
    int count;

    /* For each of those, the integer kernels that every such CPU runs, and the best on this one. */
    const struct integer_kernels *plain_integers[MAX_TIERS], *integers[MAX_TIERS];
};

struct tiers tiers_available(void);
