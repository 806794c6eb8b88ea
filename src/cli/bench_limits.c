/* `samewise bench limits`: measures the memory bandwidth that bounds decoding, and the arithmetic
 * peaks that bound prefill. */
#include <jansson.h>
#include <math.h>

#include "backend/cpu/select.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/memory.h"
#include "base/pool.h"
#include "cli/commands.h"
#include "cli/flags.h"

enum {
    MEMORY_BYTES = 1 << 30, /* far more than the caches hold */
    TASK_BYTES = 2 << 20,
    TASK_ROUNDS = 100000,
    TASKS_PER_THREAD = 64,
};

struct limits_options {
    int threads;
    double seconds;
    bool json;
};

#define OPTION(member) FLAG_FIELD(struct limits_options, member)

static const struct flag limits_flags[] = {
    {"threads", OPTION(threads), .min = 1, .max = 1024,
     .default_text = "what affinity and the cgroup allow", .help = "Threads to measure with"},
    {"seconds", OPTION(seconds), .max = 3600, .help = "How long to repeat each measurement"},
    {"json", OPTION(json), .help = "Print the figures as JSON"},
    {0},
};

struct probe {
    const struct kernels *kernels;
    struct pool *pool;
    double seconds;
    char *memory;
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
    probe->kernels->probe_memory(probe->memory + (size_t)task * TASK_BYTES, TASK_BYTES);
}

static void multiply(void *context, int task, int thread)
{
    const struct probe *probe = context;
    probe->kernels->probe_arithmetic(probe->format, TASK_ROUNDS);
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

static double gigaflops(struct probe *probe, struct format format)
{
    probe->format = format;
    int tasks = TASKS_PER_THREAD * pool_threads(probe->pool);
    double operations = probe->kernels->probe_arithmetic(format, TASK_ROUNDS) * tasks;
    return operations / best_seconds(probe, tasks, multiply) / 1e9;
}

static void report(struct probe *probe, bool json)
{
    int tasks = MEMORY_BYTES / TASK_BYTES;
    pool_run(probe->pool, tasks, fill_memory, probe);
    double bandwidth = MEMORY_BYTES / best_seconds(probe, tasks, read_memory) / 1e9;
    double float32 = gigaflops(probe, (struct format){DTYPE_F32});
    double bfloat16 = gigaflops(probe, (struct format){DTYPE_BF16, .round = true});

    struct buffer name = {0};
    machine_cpu_name(&name);
    if (json) {
        json_t *figures = json_pack("{ss si ss sf sf sf}", "cpu", buffer_str(&name).data, "threads",
                                    pool_threads(probe->pool), "kernels", probe->kernels->name,
                                    "memory_gb_per_second", bandwidth, "float32_gflops", float32,
                                    "bfloat16_gflops", bfloat16);
        json_dumpf(figures, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(5));
        putchar('\n');
        json_decref(figures);
    } else {
        printf("CPU               %s\nThreads           %d\nKernels           %s\n"
               "Memory bandwidth  %.1f GB/s\nfloat32 peak      %.0f GFLOP/s\n"
               "bfloat16 peak     %.0f GFLOP/s\n",
               buffer_str(&name).data, pool_threads(probe->pool), probe->kernels->name, bandwidth,
               float32, bfloat16);
    }
    buffer_free(&name);
}

static bool measure(const struct limits_options *options, struct error *error)
{
    struct probe probe = {select_kernels(error), .seconds = options->seconds};
    if (probe.kernels)
        probe.pool = pool_create(options->threads ? options->threads : machine_cores(), error);
    if (!probe.pool)
        return false;

    probe.memory = machine_free_memory() > MEMORY_BYTES ? memory_map(MEMORY_BYTES) : NULL;
    if (probe.memory)
        report(&probe, options->json);
    memory_unmap(probe.memory, MEMORY_BYTES);
    pool_free(probe.pool);
    return probe.memory || error_fail(error, ERROR_SYSTEM, "measuring needs 1 GiB of free memory");
}

int command_bench_limits(int argc, char **argv)
{
    struct limits_options options = {.seconds = 1};
    const struct flag_group groups[] = {{"Measurement", limits_flags, &options}, {0}};
    const struct command_line command = {
        .name = "bench limits",
        .summary = "Measures this machine's memory bandwidth and arithmetic peaks.",
        .groups = groups,
    };
    flags_parse_or_exit(&command, argc, argv);

    struct error error = {0};
    if (measure(&options, &error))
        return EXIT_SUCCESS;
    log_error("%s", error.message);
    return EXIT_FAILURE;
}
