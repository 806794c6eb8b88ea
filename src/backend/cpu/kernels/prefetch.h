/* The ways in which a product asks for memory ahead of its need. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector.h"

enum {
    STREAM_PAGES = 4,
    PACKING_DISTANCE = 2048, /* bytes; the rows of a long step have left the near caches */
};

INLINE void prefetch_to_l2(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

INLINE void prefetch_to_l1(uintptr_t address)
{
    __builtin_prefetch((const void *)address); /* NOLINT(performance-no-int-to-ptr) */
}

/* As the next, but from a chunk's share of a window whose pages are read side by side, since some
 * cores get more from memory with several pages open at once. */
INLINE void prefetch_across_pages(uintptr_t due, int first, int count)
{
    const uintptr_t window = STREAM_PAGES * PAGE;
    uintptr_t ahead = due - STREAM_DISTANCE + window + PAGE / 2;
    ahead = ahead / window * window + ahead % window / STREAM_PAGES;
    UNROLL
    for (int i = first; i < first + count; i++)
        prefetch_to_l2(ahead + i % STREAM_PAGES * PAGE + i / STREAM_PAGES * LINE);
}

/* Fetches `count` lines, from the `first` on, of those that are due with a chunk. Asking for all of
 * them at once would cost Zen 4 a fifth. */
INLINE void prefetch_stream(enum streaming way, uintptr_t due, int first, int count)
{
    if (way == STREAM_TO_L1) {
        UNROLL
        for (int i = first; i < first + count; i++)
            prefetch_to_l1(due + i * LINE);
    } else if (way == STREAM_TO_L2) {
        UNROLL
        for (int i = first; i < first + count; i++)
            prefetch_to_l2(due + i * LINE);
    } else {
        prefetch_across_pages(due, first, count);
    }
}

/* How far a product's scattered memory has been fetched. */
struct fetched {
    int extents;
    size_t bytes; /* of the next */
};

INLINE void prefetch_scattered(const struct product *p, struct fetched *done)
{
    for (int i = 0; done->extents < p->scattered_count && i < p->scattered_lines; i++) {
        const struct extent *extent = &p->scattered[done->extents];
        prefetch_to_l2((uintptr_t)extent->start + done->bytes);
        done->bytes += LINE;
        if (done->bytes >= (size_t)(extent->end - extent->start))
            *done = (struct fetched){done->extents + 1};
    }
}
