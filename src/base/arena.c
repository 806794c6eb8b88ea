/* A bump allocator over a list of chunks. */
#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"

/* AddressSanitizer would take a chunk for one allocation, so it is told of each, with gaps. */
#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define GAP alignof(max_align_t)
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
#define GAP 0
#endif

enum {
    CHUNK_SIZE = 32 << 10
};

struct arena_chunk {
    struct arena_chunk *next;
    size_t used, size;
    alignas(max_align_t) char data[];
};

/* A large allocation gets a chunk of its own behind the first, which goes on being filled. */
static struct arena_chunk *add_chunk(struct arena *arena, size_t needed)
{
    bool large = needed > CHUNK_SIZE / 4;
    size_t size = large ? needed : CHUNK_SIZE;
    struct arena_chunk *chunk = memory_alloc(1, sizeof *chunk + size);
    struct arena_chunk **link = large && arena->chunks ? &arena->chunks->next : &arena->chunks;
    chunk->size = size;
    chunk->next = *link;
    *link = chunk;
    ASAN_POISON_MEMORY_REGION(chunk->data, size);
    return chunk;
}

void *arena_alloc(struct arena *arena, size_t count, size_t item_size)
{
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size) || size > SIZE_MAX / 2)
        memory_exhausted();
    const size_t rounded = ROUND_UP(size, alignof(max_align_t));

    struct arena_chunk *chunk = arena->chunks;
    if (!chunk || chunk->size - chunk->used < rounded + GAP)
        chunk = add_chunk(arena, rounded + GAP);

    void *memory = chunk->data + chunk->used;
    chunk->used += rounded + GAP;
    arena->total += rounded;
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
    return memory;
}

struct str arena_copy(struct arena *arena, struct str text)
{
    char *copy = arena_alloc(arena, text.size + 1, 1);
    if (text.size > 0)
        memcpy(copy, text.data, text.size);
    return (struct str){copy, text.size};
}

char *arena_format(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);

    char *text = arena_alloc(arena, size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void arena_free(struct arena *arena)
{
    while (arena->chunks) {
        struct arena_chunk *next = arena->chunks->next;
        free(arena->chunks);
        arena->chunks = next;
    }
    arena->total = 0;
}
