/* An arena: many allocations that are freed together. Starts as `{0}`; one thread at a time. */
#pragma once

#include "base/error.h"
#include "base/str.h"

struct arena {
    struct arena_chunk *chunks;
    size_t total; /* bytes handed out so far, for callers that keep a budget */
};

/* `count` zeroed items, aligned for any type. Never NULL. */
void *arena_alloc(struct arena *arena, size_t count, size_t item_size)
    __attribute__((returns_nonnull));

/* A copy of `text`, followed by a NUL. */
struct str arena_copy(struct arena *arena, struct str text);

char *arena_format(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

void arena_free(struct arena *arena);
