/* The driver's calls for memory. It comes from the heap, so that AddressSanitizer guards it. */
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/array.h"
#include "driver.h"
#include "settings.h"

enum {
    ALIGNMENT = 256,
    SPOILED_BYTES = 1 << 20, /* of fresh memory; the rest stays untouched, and so costs nothing */
};

enum kind {
    PAGEABLE,
    PINNED,
    DEVICE,
    OVERRUN,
};

struct allocation {
    char *start;
    size_t bytes;
    enum kind kind;
};

struct transfer {
    char *to;
    const char *from; /* or NULL, and then the bytes follow */
    size_t bytes;
    int filler;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(struct allocation) allocations;

static char *pointer_of(CUdeviceptr address)
{
    char *pointer;
    memcpy(&pointer, &address, sizeof pointer);
    return pointer;
}

static enum kind kind_of(const char *start, size_t bytes)
{
    enum kind kind = PAGEABLE;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < allocations.count; i++) {
        const struct allocation *allocation = &allocations.items[i];
        const size_t offset = (uintptr_t)start - (uintptr_t)allocation->start;
        if (offset < allocation->bytes)
            kind = bytes <= allocation->bytes - offset ? allocation->kind : OVERRUN;
    }
    pthread_mutex_unlock(&lock);
    return kind;
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    *free = *total = (size_t)settings_get()->memory << 20;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < allocations.count; i++)
        *free -= allocations.items[i].kind == DEVICE ? allocations.items[i].bytes : 0;
    pthread_mutex_unlock(&lock);
    return device_status();
}

static CUresult allocate(void **memory, size_t bytes, enum kind kind)
{
    size_t left, total;
    RETURN_IF_FAILED(cuMemGetInfo(&left, &total));
    if (bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if ((kind == DEVICE && bytes > left) || posix_memalign(memory, ALIGNMENT, bytes) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memset(*memory, GARBAGE, MIN_OF(bytes, SPOILED_BYTES));
    pthread_mutex_lock(&lock);
    array_push(&allocations, (struct allocation){*memory, bytes, kind});
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

/* As in the driver, this waits for all streams. */
static CUresult release(void *memory, enum kind kind)
{
    streams_finish();
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (i < allocations.count && allocations.items[i].start != memory)
        i++;
    if (i == allocations.count || allocations.items[i].kind != kind)
        abort();
    allocations.items[i] = allocations.items[--allocations.count];
    pthread_mutex_unlock(&lock);
    free(memory);
    return device_status();
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    void *memory;
    RETURN_IF_FAILED(allocate(&memory, bytesize, DEVICE));
    *dptr = (uintptr_t)memory;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    return release(pointer_of(dptr), DEVICE);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    return allocate(pp, bytesize, PINNED);
}

CUresult cuMemFreeHost(void *p)
{
    return release(p, PINNED);
}

static void run_copy(void *data)
{
    const struct transfer *copy = data;
    memmove(copy->to, copy->from ? copy->from : (const char *)(copy + 1), copy->bytes);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    const struct transfer copy = {pointer_of(dst), pointer_of(src), ByteCount};
    const enum kind to = kind_of(copy.to, ByteCount), from = kind_of(copy.from, ByteCount);
    if (to == OVERRUN || from == OVERRUN)
        return CUDA_ERROR_INVALID_VALUE;
    if ((to == PAGEABLE || from == PAGEABLE) && stream_is_capturing(hStream))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (to == PAGEABLE || from != PAGEABLE) {
        RETURN_IF_FAILED(stream_add(hStream, (struct work){run_copy, &copy, sizeof copy}));
        return to == PAGEABLE ? cuStreamSynchronize(hStream) : CUDA_SUCCESS;
    }

    const size_t bytes = sizeof copy + ByteCount;
    struct transfer *staged = memory_resize(NULL, bytes, 1);
    *staged = (struct transfer){.to = copy.to, .bytes = ByteCount};
    memcpy(staged + 1, copy.from, ByteCount);
    const CUresult result = stream_add(hStream, (struct work){run_copy, staged, bytes});
    free(staged);
    return result;
}

/* Many zeros are had by giving their pages back. */
static void run_fill(void *data)
{
    const struct transfer *fill = data;
    if (fill->filler != 0 || fill->bytes < SPOILED_BYTES) {
        memset(fill->to, fill->filler, fill->bytes);
        return;
    }
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t head = -(uintptr_t)fill->to % page, tail = (fill->bytes - head) % page;
    memset(fill->to, 0, head);
    if (madvise(fill->to + head, fill->bytes - head - tail, MADV_DONTNEED) != 0)
        abort();
    memset(fill->to + fill->bytes - tail, 0, tail);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    const struct transfer fill = {.to = pointer_of(dstDevice), .bytes = N, .filler = uc};
    const enum kind kind = kind_of(fill.to, N);
    if (kind != DEVICE && kind != PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    return stream_add(hStream, (struct work){run_fill, &fill, sizeof fill});
}
