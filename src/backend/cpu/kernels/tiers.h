/* The kernel tables that this CPU can run. */
#pragma once

#include "backend/cpu/kernels/kernels.h"

enum {
    MAX_TIERS = 4
};

struct tiers {
    const struct kernels *items[MAX_TIERS]; /* portable C first, the fastest last */
    int count;
};

struct tiers tiers_available(void);
