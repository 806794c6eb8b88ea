/* A counter-based generator: a draw is a pure function of a key and a counter, so it does not
 * depend on who drew before. This is SplitMix64; it is not for secrets. */
#pragma once

#include <stdint.h>

static inline uint64_t random_mix(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return bits ^ (bits >> 31);
}

static inline uint64_t random_at(uint64_t key, uint64_t counter)
{
    return random_mix(random_mix(key) + (counter + 1) * 0x9e3779b97f4a7c15u);
}

/* A stream of draws. Starts as `{seed}`. */
struct random {
    uint64_t key, counter;
};

static inline uint64_t random_next(struct random *random)
{
    return random_at(random->key, random->counter++);
}

/* In [0, bound). */
static inline int random_below(struct random *random, int bound)
{
    return (int)(random_next(random) % (uint64_t)bound);
}

/* In [0, 1). */
static inline double random_unit(struct random *random)
{
    return (double)(random_next(random) >> 11) * 0x1p-53;
}
