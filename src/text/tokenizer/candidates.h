/* The merges that BPE may make next, as a binary heap. A candidate is a rank above a symbol's
 * index, so the least is the best merge and, among equals, the leftmost. */
#pragma once

#include "base/array.h"

typedef ARRAY(uint64_t) candidate_heap;

static inline void candidates_push(candidate_heap *candidates, uint32_t rank, int32_t index)
{
    const uint64_t candidate = (uint64_t)rank << 32 | (uint32_t)index;
    array_push(candidates, candidate);
    uint64_t *heap = candidates->items;
    size_t at = candidates->count - 1;
    for (; at > 0 && heap[(at - 1) / 2] > candidate; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = candidate;
}

struct candidate {
    uint32_t rank;
    int32_t index;
};

/* Takes the least out of a heap that is not empty. */
static inline struct candidate candidates_pop(candidate_heap *candidates)
{
    uint64_t *heap = candidates->items;
    const size_t count = --candidates->count;
    const uint64_t least = heap[0], last = heap[count];

    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= last)
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = last;
    return (struct candidate){least >> 32, (int32_t)(uint32_t)least};
}
