/* Heap memory and large mapped regions. */
#include "base/memory.h"

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 << 20
};

void memory_exhausted(void)
{
    fputs("samewise: out of memory\n", stderr);
    abort();
}

void *memory_checked(void *memory)
{
    if (!memory)
        memory_exhausted();
    return memory;
}

static void *allocate_for_jansson(size_t size)
{
    return memory_checked(malloc(size));
}

void memory_serve_jansson(void)
{
    json_malloc_t allocate;
    json_get_alloc_funcs(&allocate, NULL);
    if (allocate == malloc)
        json_set_alloc_funcs(allocate_for_jansson, free);
}

void *memory_alloc(size_t count, size_t item_size)
{
    return memory_checked(calloc(MAX_OF(count, 1), item_size));
}

void *memory_resize(void *items, size_t count, size_t item_size)
{
    return memory_checked(reallocarray(items, MAX_OF(count, 1), item_size));
}

void *memory_copy(const void *data, size_t size)
{
    char *copy = memory_checked(malloc(size + 1));
    if (size > 0)
        memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}

static size_t mapped_size(size_t size)
{
    return ROUND_UP(MAX_OF(size, 1), (size_t)HUGE_PAGE);
}

void *memory_map(size_t wanted)
{
    const size_t size = mapped_size(wanted);
    char *start = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return NULL;

    /* Only an aligned range can be backed by huge pages. */
    size_t lead = -(uintptr_t)start % HUGE_PAGE;
    if (lead > 0)
        munmap(start, lead);
    munmap(start + lead + size, HUGE_PAGE - lead);

    /* A huge page is committed whole, which for the last would be more than was asked for. */
    const size_t whole = wanted - wanted % HUGE_PAGE;
    madvise(start + lead, whole, MADV_HUGEPAGE);
    madvise(start + lead + whole, size - whole, MADV_NOHUGEPAGE);
    return start + lead;
}

void memory_unmap(void *region, size_t size)
{
    if (region)
        munmap(region, mapped_size(size));
}

void memory_discard(void *part, size_t size)
{
    const size_t lead = -(uintptr_t)part % HUGE_PAGE;
    if (size > lead)
        madvise((char *)part + lead, (size - lead) / HUGE_PAGE * HUGE_PAGE, MADV_DONTNEED);
}
