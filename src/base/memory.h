/* Heap memory. Running out is fatal, so the heap calls never return NULL. Sizes that come from a
 * request or a file are bounded before they get here, and large ones pass machine_check_room.
 * Release with free(). */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN_OF(a, b) ((a) < (b) ? (a) : (b))
#define MAX_OF(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(a, b) ((-1 + (a) + (b)) / (b))
#define ROUND_UP(a, b) (DIVIDE_UP(a, b) * (b))

/* Says "out of memory" and aborts. The second does so if a library has returned NULL. */
void memory_exhausted(void) __attribute__((__noreturn__));
void *memory_checked(void *memory) __attribute__((returns_nonnull));

/* Makes Jansson's allocations fatal too, since it would drop a key or a part of a string in
 * silence. That holds for the whole process, so an allocator that a host program has given it is
 * left there. Any other user of Jansson still gets memory from malloc. */
void memory_serve_jansson(void);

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
