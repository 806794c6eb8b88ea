/* How a back end reaches the other ranks. Every call waits for them, and all of them must make the
 * same calls in the same order. None can fail: a process that loses a peer is ended. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Rank r of the stage owns counts[r] floats, from offsets[r] on. */
struct gather {
    float *floats;
    const int *counts, *offsets;
    bool to_first; /* only the first rank gets the others' */
};

struct peers {
    void (*gather)(struct peers *peers, struct gather gather);

    /* Each float becomes the bitwise or of that of all ranks in the stage. */
    void (*combine)(struct peers *peers, float *floats, int count);

    /* With the same rank of the next stage, and of the one before. */
    void (*send)(struct peers *peers, const float *floats, int count);
    void (*receive)(struct peers *peers, float *floats, int count);

    /* Adds a message that has come another way to the traffic. This one does not wait. */
    void (*count)(struct peers *peers, size_t floats);
};
