/* Which adapters the running sequences use. Each has a seat, by whose number steps name it. */
#pragma once

#include "engine/adapter.h"

enum {
    NO_SEAT = -1,
    BASE_SEAT = 0, /* stands for no adapter, and is always open */
};

struct seat {
    const struct adapter *adapter; /* NULL while the seat is free */
    int users;
    uint64_t horizon; /* the newest request that had arrived when the adapter sat down */
};

struct seats {
    int count; /* for adapters; both arrays have one more item */
    struct seat *items;
    const struct backend_adapter **weights;
};

struct seats seats_create(int count);
void seats_free(struct seats *seats);

/* The adapter's seat, or else a free one, or else NO_SEAT. */
int seats_find(const struct seats *seats, const struct adapter *adapter);

/* For one sequence. A seat is free again when its last user leaves. */
void seats_take(struct seats *seats, int seat, const struct adapter *adapter, uint64_t horizon);
void seats_leave(struct seats *seats, int seat);
