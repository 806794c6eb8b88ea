/* `samewise bench limits`: measures the memory bandwidth that bounds decoding, and the arithmetic
 * peaks that bound prefill. */
#include <jansson.h>

#include "backend/cpu/ceilings.h"
#include "backend/cpu/select.h"
#include "base/log.h"
#include "base/machine.h"
#include "cli/commands.h"
#include "flags/flags.h"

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

static void report(const struct ceilings *ceilings, const struct kernels *kernels,
                   const struct limits_options *options)
{
    struct buffer name = {0};
    machine_cpu_name(&name);
    if (options->json) {
        json_t *figures = json_pack("{ss si ss sf sf sf sf}", "cpu", buffer_str(&name).data,
                                    "threads", options->threads, "kernels", kernels->name,
                                    "memory_gb_per_second", ceilings->bytes / 1e9, "float32_gflops",
                                    ceilings->float32 / 1e9, "bfloat16_gflops",
                                    ceilings->bfloat16 / 1e9, "int8_gops", ceilings->int8 / 1e9);
        json_dumpf(figures, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(5));
        putchar('\n');
        json_decref(figures);
    } else {
        printf("CPU               %s\nThreads           %d\nKernels           %s\n"
               "Memory bandwidth  %.1f GB/s\nfloat32 peak      %.0f GFLOP/s\n"
               "bfloat16 peak     %.0f GFLOP/s\nint8 peak         %.0f GOP/s\n",
               buffer_str(&name).data, options->threads, kernels->name, ceilings->bytes / 1e9,
               ceilings->float32 / 1e9, ceilings->bfloat16 / 1e9, ceilings->int8 / 1e9);
    }
    buffer_free(&name);
}

static bool measure(struct limits_options *options, struct error *error)
{
    options->threads = options->threads ? options->threads : machine_cores();
    const struct kernels *kernels = select_kernels(error);
    struct pool *pool = kernels ? pool_create(options->threads, error) : NULL;
    struct ceilings ceilings;
    const bool measured =
        pool && ceilings_measure(&ceilings, kernels, pool, options->seconds, error);
    if (measured)
        report(&ceilings, kernels, options);
    pool_free(pool);
    return measured;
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
