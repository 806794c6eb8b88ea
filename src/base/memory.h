/* Heap memory. Sizes that come from a request or a file are bounded before they get here, so
 * running out is fatal and the heap calls never return NULL. Release with free(). */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(a, b) ((-1 + (a) + (b)) / (b))
#define ROUND_UP(a, b) (DIVIDE_UP(a, b) * (b))

/* `count` zeroed items. */
void *memory_alloc(size_t count, size_t item_size) __attribute__((malloc, returns_nonnull));

/* Resizes `items` (which may be NULL); new items are not zeroed. */
void *memory_resize(void *items, size_t count, size_t item_size) __attribute__((returns_nonnull));

/* A copy of `size` bytes, followed by a NUL so that it can hold a C string. */
void *memory_copy(const void *data, size_t size) __attribute__((returns_nonnull));

/* A large zeroed region on huge pages where the system allows them, which takes memory only as it
 * is touched. NULL when the address space is refused. Release with memory_unmap. */
void *memory_map(size_t wanted);
void memory_unmap(void *region, size_t size);

/* Gives back the whole huge pages within a part of such a region, whose contents are then lost. */
void memory_discard(void *part, size_t size);
