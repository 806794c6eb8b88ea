/* A table of seats, searched from end to end: that happens only when a sequence is admitted. */
#include "engine/seats.h"

struct seats seats_create(int count)
{
    return (struct seats){count, memory_alloc(count + 1, sizeof(struct seat)),
                          memory_alloc(count + 1, sizeof(struct backend_adapter *))};
}

void seats_free(struct seats *seats)
{
    free(seats->items);
    free(seats->weights);
}

int seats_find(const struct seats *seats, const struct adapter *adapter)
{
    if (!adapter)
        return BASE_SEAT;
    int free_seat = NO_SEAT;
    for (int seat = seats->count; seat > BASE_SEAT; seat--) {
        if (seats->items[seat].adapter == adapter)
            return seat;
        if (!seats->items[seat].adapter)
            free_seat = seat;
    }
    return free_seat;
}

void seats_take(struct seats *seats, int seat, const struct adapter *adapter, uint64_t horizon)
{
    if (seat == BASE_SEAT || seats->items[seat].users++ > 0)
        return;
    seats->items[seat] = (struct seat){adapter, .users = 1, .horizon = horizon};
    seats->weights[seat] = adapter->weights;
}

void seats_leave(struct seats *seats, int seat)
{
    if (seat == BASE_SEAT || --seats->items[seat].users > 0)
        return;
    seats->items[seat].adapter = NULL;
    seats->weights[seat] = NULL;
}
