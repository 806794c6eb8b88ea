/* Adapts base/memory.h to each library's signatures. */
#include "cli/allocators.h"

#include <curl/curl.h>
#include <event2/event.h>
#include <openssl/crypto.h>
#include <string.h>

#include "base/memory.h"

static void *resize(void *old, size_t size)
{
    return memory_resize(old, size, 1);
}

static void *allocate(size_t size)
{
    return resize(NULL, size);
}

static char *copy_text(const char *text)
{
    return memory_copy(text, strlen(text));
}

static void *allocate_at(size_t size, const char *file, int line)
{
    return allocate(size);
}

static void *resize_at(void *old, size_t size, const char *file, int line)
{
    return resize(old, size);
}

static void free_at(void *memory, const char *file, int line)
{
    free(memory);
}

void allocators_install(void)
{
    memory_serve_jansson();
    event_set_mem_functions(allocate, resize, free);
    CRYPTO_set_mem_functions(allocate_at, resize_at, free_at);
    curl_global_init_mem(CURL_GLOBAL_DEFAULT, allocate, free, resize, copy_text, memory_alloc);
}
