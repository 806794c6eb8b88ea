/* The growable array. Declare one as `ARRAY(int) ids = {0};`. Growing moves the items, and the
 * macros evaluate `array` more than once. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count, capacity;                                                                    \
    }

/* Makes room for `total` items. */
#define array_reserve(array, total)                                                                \
    ((array)->items =                                                                              \
         array_grow((array)->items, &(array)->capacity, (total), sizeof *(array)->items))

#define array_push(array, ...)                                                                     \
    (array_reserve(array, (array)->count + 1), (array)->items[(array)->count] = (__VA_ARGS__),     \
     (void)(array)->count++)

#define array_last(array) ((array)->items[(array)->count - 1])

#define array_free(array)                                                                          \
    (free((array)->items), (array)->items = NULL, (void)((array)->count = (array)->capacity = 0))

static inline void *array_grow(void *items, size_t *capacity, size_t total, size_t item_size)
{
    if (items && total <= *capacity)
        return items;
    *capacity = MAX_OF(total, 2 * *capacity + 4);
    return memory_resize(items, *capacity, item_size);
}

typedef ARRAY(int32_t) int_array;
