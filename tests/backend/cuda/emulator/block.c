/* Runs a grid, with a fiber for each thread of a block. */
#include "block.h"

#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"

enum {
    BARRIERS = 16,
    SHARED_START = 1024, /* the address of shared memory, and its alignment */
    FENCE_BYTES = 1024,  /* after shared memory, which must stay garbage */
};

struct thread {
    struct fiber fiber;
    const char *cause; /* of its sleep */
    int votes;
};

struct barrier {
    unsigned expected, count, votes;
    uint16_t sleepers[MOST_THREADS];
};

struct emulated_place emulated;

static struct {
    const struct emulated_launch *launch;
    bool has_waited; /* for the grid before */
    struct fiber home;
    struct thread threads[MOST_THREADS];
    unsigned live, ready_count;
    uint16_t ready[MOST_THREADS]; /* a stack, so that whoever was woken last runs first */
    struct barrier barriers[BARRIERS];
} grid;

void emulate_fail(const char *format, ...)
{
    fprintf(stderr, "emulator: %s, block (%u, %u, %u), thread %u: ", grid.launch->kernel->name,
            emulated.block.x, emulated.block.y, emulated.block.z, emulated.thread.x);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

void emulate_grid_wait(void)
{
    grid.has_waited = true;
}

void block_check_shared(const void *start, size_t bytes, size_t alignment, const char *instruction)
{
    const size_t offset = (uintptr_t)start - (uintptr_t)emulated.shared;
    if (offset > grid.launch->shared_bytes || bytes > grid.launch->shared_bytes - offset)
        emulate_fail("%s reaches outside shared memory", instruction);
    if (offset & (alignment - 1))
        emulate_fail("%s needs shared memory aligned to %zu bytes", instruction, alignment);
}

uint32_t emulate_shared_address(const void *pointer)
{
    block_check_shared(pointer, 0, 1, "an address");
    return SHARED_START + (uint32_t)((const char *)pointer - emulated.shared);
}

static void report_deadlock(void)
{
    const char *last = NULL;
    for (unsigned i = 0; i < emulated.threads.x; i++) {
        const char *cause = grid.threads[i].cause;
        if (cause != last)
            fprintf(stderr, "emulator: from thread %u on: %s\n", i, cause ? cause : "ended");
        last = cause;
    }
    emulate_fail("deadlock");
}

static void run_next(struct fiber *from)
{
    while (grid.live > 0 && grid.ready_count == 0) {
        if (!copies_land())
            report_deadlock();
    }
    struct fiber *to = &grid.home;
    if (grid.live > 0) {
        emulated.thread.x = grid.ready[--grid.ready_count];
        to = &grid.threads[emulated.thread.x].fiber;
    }
    if (to != from)
        fiber_switch(from, to);
}

void block_sleep(const char *cause)
{
    struct thread *thread = &grid.threads[emulated.thread.x];
    thread->cause = cause;
    run_next(&thread->fiber);
}

void block_wake(unsigned thread)
{
    grid.ready[grid.ready_count++] = (uint16_t)thread;
}

static void open_if_full(struct barrier *barrier)
{
    if (barrier->count < (barrier->expected ? barrier->expected : grid.live))
        return;
    for (unsigned i = 0; i < barrier->count; i++) {
        grid.threads[barrier->sleepers[i]].votes = (int)barrier->votes;
        block_wake(barrier->sleepers[i]);
    }
    barrier->count = barrier->votes = 0;
}

int emulate_barrier(int name, int threads, bool vote)
{
    if (name < 0 || name >= BARRIERS || threads % LANES != 0)
        emulate_fail("there is no barrier %d of %d threads", name, threads);
    struct barrier *barrier = &grid.barriers[name];
    if (barrier->count > 0 && barrier->expected != (unsigned)threads)
        emulate_fail("threads disagree on the size of barrier %d", name);

    barrier->expected = threads;
    barrier->votes += vote;
    barrier->sleepers[barrier->count++] = (uint16_t)emulated.thread.x;
    open_if_full(barrier);
    block_sleep(name == 0 ? "__syncthreads" : "bar.sync");
    return grid.threads[emulated.thread.x].votes;
}

static void run_threads(void)
{
    for (;;) {
        grid.launch->kernel->run(grid.launch->args);
        grid.live--;
        warp_end_thread();
        open_if_full(&grid.barriers[0]);
        block_sleep(NULL);
    }
}

static void run_block(bool is_backward)
{
    const unsigned threads = emulated.threads.x;
    memset(emulated.shared, GARBAGE, grid.launch->shared_bytes);
    warp_start_block();
    grid.live = threads;
    for (unsigned i = 0; i < threads; i++)
        block_wake(is_backward ? i : threads - 1 - i);
    run_next(&grid.home);
    copies_end_block();
    matrices_end_block();
}

static void run_grid(const struct emulated_launch *launch)
{
    static unsigned launches;
    const unsigned order = launches++ * 0x9e3779b9u >> 30;
    const struct emulated_index blocks = launch->blocks;
    const size_t count = (size_t)blocks.x * blocks.y * blocks.z;
    for (size_t i = 0; i < count; i++) {
        const size_t block = order & 1 ? count - 1 - i : i;
        emulated.block = (struct emulated_index){block % blocks.x, block / blocks.x % blocks.y,
                                                 block / blocks.x / blocks.y};
        run_block((i + order / 2) % 2);
    }
    if (!grid.has_waited)
        emulate_fail("no thread has called grid_wait");
}

void block_run_all(const struct emulated_launch *launch)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    for (unsigned i = 0; i < launch->threads; i++) {
        if (!grid.threads[i].fiber.stack)
            fiber_create(&grid.threads[i].fiber, run_threads);
    }
    grid.launch = launch;
    grid.has_waited = false;
    emulated.threads = (struct emulated_index){launch->threads, 1, 1};
    emulated.blocks = launch->blocks;

    if (posix_memalign((void **)&emulated.shared, SHARED_START, launch->shared_bytes + FENCE_BYTES))
        abort();
    char *fence = memset(emulated.shared + launch->shared_bytes, GARBAGE, FENCE_BYTES);
    ASAN_POISON_MEMORY_REGION(fence, FENCE_BYTES);
    run_grid(launch);
    ASAN_UNPOISON_MEMORY_REGION(fence, FENCE_BYTES);
    if (fence[0] != (char)GARBAGE || memcmp(fence, fence + 1, FENCE_BYTES - 1) != 0)
        emulate_fail("some thread wrote past the end of shared memory");
    free(emulated.shared);
    pthread_mutex_unlock(&lock);
}
