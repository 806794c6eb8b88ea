/* Runs the kernels' probes on all threads. */
#include "backend/cpu/ceilings.h"

#include <math.h>

#include "backend/cpu/select.h"
#include "base/clock.h"
#include "base/machine.h"
#include "base/memory.h"

enum {
    MEMORY_BYTES = 1 << 30, /* far more than the caches hold */
    TASK_BYTES = 2 << 20,
    TASK_ROUNDS = 100000,
    TASKS_PER_CORE = 64,
};

struct probe {
    const struct kernels *kernels;
    struct pool *pool;
    double seconds;
    char *memory;
    bool in_order;
    struct format format;
};

static void fill_memory(void *context, int task, int thread)
{
    const struct probe *probe = context;
    memset(probe->memory + (size_t)task * TASK_BYTES, 1, TASK_BYTES);
}

static void read_memory(void *context, int task, int thread)
{
    const struct probe *probe = context;
    probe->kernels->probe_memory(probe->memory + (size_t)task * TASK_BYTES, TASK_BYTES,
                                 probe->in_order);
}

/* Returns the operations done. */
static double compute(const struct probe *probe)
{
    return probe->format.coding
               ? select_integer_kernels(probe->kernels)->probe_arithmetic(TASK_ROUNDS)
               : probe->kernels->probe_arithmetic(probe->format, TASK_ROUNDS);
}

static void multiply(void *context, int task, int thread)
{
    compute(context);
}

/* The shortest of many runs, since disturbances only ever add time. */
static double best_seconds(struct probe *probe, int count, pool_task *task)
{
    double best = INFINITY;
    double end = clock_seconds() + probe->seconds;
    do {
        double start = clock_seconds();
        pool_run(probe->pool, count, task, probe);
        best = fmin(best, clock_seconds() - start);
    } while (clock_seconds() < end);
    return best;
}

static double peak_of(struct probe *probe, struct format format)
{
    probe->format = format;
    const int tasks = TASKS_PER_CORE * MIN_OF(pool_threads(probe->pool), machine_cores());
    return compute(probe) * tasks / best_seconds(probe, tasks, multiply);
}

bool ceilings_measure(struct ceilings *ceilings, const struct kernels *kernels, struct pool *pool,
                      double seconds, struct error *error)
{
    struct probe probe = {kernels, pool, seconds};
    probe.memory = machine_free_memory() > MEMORY_BYTES ? memory_map(MEMORY_BYTES) : NULL;
    if (!probe.memory)
        return error_fail(error, ERROR_SYSTEM, "measuring needs 1 GiB of free memory");

    const int tasks = MEMORY_BYTES / TASK_BYTES;
    pool_run(pool, tasks, fill_memory, &probe);
    const double scattered = best_seconds(&probe, tasks, read_memory);
    probe.in_order = true;
    ceilings->bytes = MEMORY_BYTES / fmin(best_seconds(&probe, tasks, read_memory), scattered);
    memory_unmap(probe.memory, MEMORY_BYTES);

    ceilings->float32 = peak_of(&probe, (struct format){DTYPE_F32});
    ceilings->bfloat16 = peak_of(&probe, (struct format){DTYPE_BF16, .round = true});
    ceilings->int8 = peak_of(&probe, (struct format){.round = true, .coding = CODING_INT8});
    return true;
}
