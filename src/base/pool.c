/* A fork-join thread pool with work stealing. */
#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/denormals.h"
#include "base/memory.h"
#include "base/rescue.h"

enum {
    CACHE_LINE = 128, /* two lines on x86, whose prefetcher pairs them */
    SPINS_PER_LOOK = 64,
    CALLER_WATCHERS = 2,
    MOST_CLAIMED = 8,
    FETCHED_LINE = 64,
    LINES_PER_SPIN = 8,
    MOST_FETCHED_BYTES = 256 << 10, /* half of a small second-level cache */
};

/* Longer than the gap between two steps, so that threads sleep only when the engine is idle. */
static const double spin_seconds = 2e-3;
static const double patience_seconds = 100e-6;

struct worker {
    _Atomic uint64_t share; /* tasks [low half, high half) are unclaimed */
    struct pool *pool;
    pthread_t thread;
    char padding[CACHE_LINE];
    struct duty duty;
    const char *foretold; /* the start of the reads that the next two are in */
    uintptr_t fetched, fetch_end;
    char more_padding[CACHE_LINE];
};

struct pool {
    int threads;
    struct worker *workers;

    /* Read only by a thread that holds a claimed task, during which they cannot change. */
    pool_task *task;
    void *context;

    atomic_uint job; /* counts calls of pool_run */
    atomic_bool stopping;

    /* A mixture of old and new would only fetch the wrong memory. */
    _Atomic(const char *) foretold;
    atomic_size_t foretold_task_bytes;
    atomic_int foretold_tasks;
    char padding[CACHE_LINE];
    atomic_int unfinished;
    atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
};

static uint64_t first_task_of(const struct pool *pool, int count, int thread)
{
    return DIVIDE_UP((uint64_t)count * thread, pool->threads);
}

/* Returns false if there is nothing left to fetch. */
static bool fetch_foretold(struct pool *pool, int thread)
{
    struct worker *worker = &pool->workers[thread];
    const char *start = pool->foretold;
    if (start != worker->foretold) {
        const int tasks = pool->foretold_tasks;
        const size_t task_bytes = pool->foretold_task_bytes;
        const size_t first = first_task_of(pool, tasks, thread) * task_bytes;
        const size_t end = first_task_of(pool, tasks, thread + 1) * task_bytes;
        worker->foretold = start;
        worker->fetched = (uintptr_t)start + first;
        worker->fetch_end = worker->fetched + MIN_OF(end - first, (size_t)MOST_FETCHED_BYTES);
    }
    if (worker->fetched >= worker->fetch_end)
        return false;
    for (int i = 0; i < LINES_PER_SPIN; i++, worker->fetched += FETCHED_LINE) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        __builtin_prefetch((const void *)worker->fetched, 0, 2);
    }
    return true;
}

/* Starts as `{0}`. */
struct wait {
    unsigned spins;
    double start, seconds; /* both only now and then */
};

/* Returns true now and then, once the wait is so long that another thread may need this core. To
 * yield sooner would give any busy process a whole time slice at each barrier. */
static bool spin(struct pool *pool, int thread, struct wait *wait)
{
    if (fetch_foretold(pool, thread))
        return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
    if (++wait->spins % SPINS_PER_LOOK != 0)
        return false;
    const double now = clock_seconds();
    wait->start = wait->start > 0 ? wait->start : now;
    wait->seconds = now - wait->start;
    return wait->seconds > patience_seconds;
}

struct tasks {
    int first, count;
};

/* Thieves claim one task from the back. The owner claims from the front, and a few at once while it
 * has many, since a claim waits for all of its core's stores. */
static struct tasks claim(struct worker *owner, bool from_front)
{
    uint64_t share = atomic_load(&owner->share);
    for (;;) {
        const int first = (int)(uint32_t)share, end = (int)(share >> 32);
        if (first >= end)
            return (struct tasks){0};
        const int count = from_front ? MIN_OF(1 + (end - first) / 8, MOST_CLAIMED) : 1;
        const uint64_t rest = from_front ? share + count : share - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&owner->share, &share, rest))
            return (struct tasks){from_front ? first : end - 1, count};
    }
}

static void drain(struct pool *pool, int thread)
{
    int done = 0;
    for (int i = 0; i < pool->threads; i++) {
        struct worker *owner = &pool->workers[(thread + i) % pool->threads];
        for (struct tasks some; (some = claim(owner, i == 0)).count > 0; done += some.count) {
            for (int task = some.first; task < some.first + some.count; task++)
                pool->task(pool->context, task, thread);
        }
    }
    if (done > 0)
        atomic_fetch_sub(&pool->unfinished, done);
}

static void await_job(struct pool *pool, int thread, unsigned last_job)
{
    for (struct wait wait = {0}; wait.seconds < spin_seconds;) {
        if (pool->job != last_job)
            return;
        if (!spin(pool, thread, &wait))
            continue;

        /* Nothing goes on without the caller, so it keeps the better core. A look holds it up. */
        if (thread <= CALLER_WATCHERS)
            rescue_go_to(rescue_pull(&pool->workers[0].duty));
        sched_yield();
    }

    pthread_mutex_lock(&pool->mutex);
    pool->sleepers++;
    while (pool->job == last_job)
        pthread_cond_wait(&pool->wake, &pool->mutex);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->mutex);
}

static void announce_job(struct pool *pool)
{
    pool->job++;
    if (pool->sleepers > 0) {
        pthread_mutex_lock(&pool->mutex);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->mutex);
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct pool *pool = worker->pool;
    const int thread = (int)(worker - pool->workers);
    pthread_setname_np(pthread_self(), "compute");
    denormals_flush();

    for (;;) {
        unsigned job = pool->job;
        if (pool->stopping)
            return NULL;
        rescue_begin_duty(&worker->duty);
        drain(pool, thread);
        if (rescue_end_duty(&worker->duty))
            rescue_go_to(worker->duty.core);
        await_job(pool, thread, job);
    }
}

static void stop(struct pool *pool, int started)
{
    pool->stopping = true;
    announce_job(pool);
    for (int i = 1; i < started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool->workers);
    free(pool);
}

struct pool *pool_create(int threads, struct error *error)
{
    struct pool *pool = memory_alloc(1, sizeof *pool);
    pool->threads = threads;
    pool->workers = memory_alloc(threads, sizeof *pool->workers);
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);

    for (int i = 1; i < threads; i++) {
        pool->workers[i].pool = pool;
        int failure = pthread_create(&pool->workers[i].thread, NULL, work, &pool->workers[i]);
        if (failure) {
            error_set(error, ERROR_SYSTEM, "cannot start %d threads (%s); lower --threads", threads,
                      strerror(failure));
            stop(pool, i);
            return NULL;
        }
    }
    return pool;
}

void pool_free(struct pool *pool)
{
    if (pool)
        stop(pool, pool->threads);
}

int pool_threads(const struct pool *pool)
{
    return pool->threads;
}

static void run_in_parallel(struct pool *pool, int count, pool_task *task, void *context)
{
    pool->task = task;
    pool->context = context;
    pool->unfinished = count;
    for (int i = 0; i < pool->threads; i++) {
        const uint64_t first = first_task_of(pool, count, i),
                       end = first_task_of(pool, count, i + 1);
        atomic_store_explicit(&pool->workers[i].share, first | end << 32, memory_order_release);
    }
    announce_job(pool);

    rescue_begin_duty(&pool->workers[0].duty);
    drain(pool, 0);
    for (struct wait wait = {0}; pool->unfinished > 0;) {
        if (!spin(pool, 0, &wait))
            continue;
        for (int i = 1; i < pool->threads; i++)
            rescue_pull(&pool->workers[i].duty);
        sched_yield();
    }
    rescue_end_duty(&pool->workers[0].duty);
}

void pool_run(struct pool *pool, int count, pool_task *task, void *context)
{
    uint64_t mode = denormals_flush();
    if (count > 1 && pool->threads > 1) {
        run_in_parallel(pool, count, task, context);
    } else {
        for (int i = 0; i < count; i++)
            task(context, i, 0);
    }
    denormals_restore(mode);
}

void pool_foretell(struct pool *pool, struct pool_reads reads)
{
    const size_t task_bytes = reads.tasks ? reads.bytes / reads.tasks : 0;
    atomic_store_explicit(&pool->foretold_task_bytes, task_bytes, memory_order_relaxed);
    atomic_store_explicit(&pool->foretold_tasks, reads.tasks, memory_order_relaxed);
    atomic_store_explicit(&pool->foretold, reads.start, memory_order_release);
}
