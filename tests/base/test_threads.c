/* The thread pool, and how many threads it gets. */
#include <ftw.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/memory.h"
#include "base/pool.h"
#include "unit.h"

enum {
    THREADS = 5,
    MAX_TASKS = 40,
};

struct tally {
    int runs[MAX_TASKS];
    atomic_int busy[THREADS], faults;
};

static void count_task(void *context, int task, int thread)
{
    struct tally *tally = context;
    volatile float denormal = 0x1p-140f;
    tally->faults += tally->busy[thread]++ != 0 || denormal * 4 != 0;
    tally->runs[task]++;
    tally->busy[thread]--;
}

TEST(every_task_runs_once_with_denormals_flushed)
{
    struct pool *pool = pool_create(THREADS, &(struct error){0});
    for (int round = 0; round < 20000; round++) {
        struct tally tally = {0};
        int count = round % MAX_TASKS;
        /* Foretold memory need not be mapped, as after a model was freed. */
        pool_foretell(pool, (struct pool_reads){round % 3 ? "" : NULL, (size_t)round << 8, count});
        pool_run(pool, count, count_task, &tally);
        for (int task = 0; task < MAX_TASKS; task++)
            assert_int_equal(tally.runs[task], task < count);
        assert_int_equal(tally.faults, 0);
        if (round % 1000 == 0)
            usleep(5000); /* lets the threads fall asleep */
    }
    pool_free(pool);
}

TEST(affinity_limits_the_cores)
{
    cpu_set_t before;
    cpu_set_t one = {0};
    sched_getaffinity(0, sizeof before, &before);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    assert_int_equal(machine_cores(), 1);
    sched_setaffinity(0, sizeof before, &before);
}

static void write_file(const char *root, const char *folder, const char *name, const char *text)
{
    struct buffer path = {0};
    buffer_format(&path, "%s/%s", root, folder);
    mkdir(path.data, 0700);
    buffer_format(&path, "/%s", name);
    FILE *file = fopen(path.data, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
    buffer_free(&path);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    return remove(path);
}

TEST(the_tightest_cgroup_counts_in_either_version)
{
    char root[] = "/tmp/samewise-XXXXXX";
    assert_non_null(mkdtemp(root));
    write_file(root, "pod", "cpu.max", "250000 100000\n");
    write_file(root, "pod/app", "cpu.max", "max 100000\n");
    write_file(root, "pod/app", "memory.max", "9000\n");
    write_file(root, "pod/app", "memory.stat", "anon 1000\nfile 7000\n");
    write_file(root, "cpu,cpuacct", "cpu.cfs_quota_us", "400000\n");
    write_file(root, "cpu,cpuacct", "cpu.cfs_period_us", "100000\n");

    struct cgroup_limits second = machine_cgroup_limits("0::/pod/app\n", root);
    struct cgroup_limits first = machine_cgroup_limits("4:cpu,cpuacct:/docker/1\n", root);
    struct cgroup_limits none = machine_cgroup_limits("0::/\n", root);
    nftw(root, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    assert_true(second.cores == 2.5 && second.free_memory == 8000);
    assert_true(first.cores == 4 && isinf(first.free_memory));
    assert_true(isinf(none.cores));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once_with_denormals_flushed),
        cmocka_unit_test(affinity_limits_the_cores),
        cmocka_unit_test(the_tightest_cgroup_counts_in_either_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
