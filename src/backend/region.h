/* A stretch of memory that is laid out twice: once to find its size, and once it is mapped. */
#pragma once

#include "base/memory.h"

enum {
    REGION_ALIGNMENT = 64 /* a cache line */
};

struct region {
    char *start;
    size_t size;
};

/* Hands out aligned pieces of a region; over a region that is not mapped yet, it only counts. */
static inline void *region_take(struct region *region, size_t count, size_t item_size)
{
    size_t at = region->size;
    region->size += ROUND_UP(count * item_size, REGION_ALIGNMENT);
    return region->start ? region->start + at : NULL;
}
