/* Reads the machine's topology through hwloc, and the cgroup limits that hwloc leaves out. */
#include "base/machine.h"

#include <hwloc.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/array.h"
#include "base/file.h"
#include "base/memory.h"

enum {
    LARGE_SIZE = 4 << 20,
    TOPOLOGY_SIZE = 16 << 20,
};

/* The number that follows `label` in a file, or NAN: also for "max", and for a missing file. */
static double read_number(const char *folder, const char *name, const char *label)
{
    struct buffer path = {0};
    struct buffer text = {0};
    buffer_format(&path, "%s/%s", folder, name);
    file_read_text(path.data, &text, &(struct error){0});

    double number = NAN;
    const char *found = strstr(buffer_str(&text).data, label);
    if (found) {
        char *end;
        double parsed = strtod(found + strlen(label), &end);
        if (end != found + strlen(label) && parsed >= 0)
            number = parsed;
    }
    buffer_free(&path);
    buffer_free(&text);
    return number;
}

/* fmin and fmax pass over NAN, so each version's files count only where they exist. The page
 * cache is charged to a group but can be reclaimed, so only anonymous memory counts as used. */
static void tighten(struct cgroup_limits *limits, const char *folder)
{
    double cores = read_number(folder, "cpu.max", "") / read_number(folder, "cpu.max", " ");
    double cores_v1 =
        read_number(folder, "cpu.cfs_quota_us", "") / read_number(folder, "cpu.cfs_period_us", "");
    limits->cores = fmin(limits->cores, fmin(cores, cores_v1));

    double memory = read_number(folder, "memory.max", "") -
                    fmax(read_number(folder, "memory.stat", "anon "), 0);
    double memory_v1 = read_number(folder, "memory.limit_in_bytes", "") -
                       fmax(read_number(folder, "memory.stat", "total_rss "), 0);
    limits->free_memory = fmax(fmin(limits->free_memory, fmin(memory, memory_v1)), 0);
}

struct cgroup_limits machine_cgroup_limits(const char *membership, const char *mount)
{
    struct cgroup_limits limits = {INFINITY, INFINITY};
    struct arena arena = {0};
    char *lines = arena_format(&arena, "%s", membership);

    /* Each line is "id:controllers:path"; version 2 names no controller. */
    for (char *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (!line ||
            (*controllers && !strstr(controllers, "cpu") && !strstr(controllers, "memory")))
            continue;
        for (;;) {
            tighten(&limits, arena_format(&arena, "%s/%s%s", mount, controllers, line));
            char *slash = strrchr(line, '/');
            if (!slash)
                break;
            *slash = '\0';
        }
    }
    arena_free(&arena);
    return limits;
}

static struct cgroup_limits own_limits(void)
{
    struct buffer membership = {0};
    file_read_text("/proc/self/cgroup", &membership, &(struct error){0});
    struct cgroup_limits limits =
        machine_cgroup_limits(buffer_str(&membership).data, "/sys/fs/cgroup");
    buffer_free(&membership);
    return limits;
}

/* A mapping meets the limits that malloc meets: ulimit's, and the system's on overcommitting. */
static bool can_map(size_t bytes)
{
    void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

static hwloc_topology_t load_topology(void)
{
    /* hwloc uses some of its allocations unchecked. */
    if (!can_map(TOPOLOGY_SIZE))
        memory_exhausted();
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return NULL;
    /* This component would visit every CPU in turn, and adds nothing that we read. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    if (hwloc_topology_load(topology) == 0)
        return topology;
    hwloc_topology_destroy(topology);
    return NULL;
}

typedef ARRAY(hwloc_bitmap_t) core_array;

/* For each core, those of its threads that we may use. The caller frees them. */
static core_array allowed_cores(hwloc_topology_t topology)
{
    hwloc_bitmap_t allowed = hwloc_bitmap_alloc_full();
    hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_PROCESS);
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    core_array cores = {0};
    for (hwloc_obj_t core = NULL; (core = hwloc_get_next_obj_by_depth(topology, depth, core));) {
        if (!hwloc_bitmap_intersects(core->cpuset, allowed))
            continue;
        array_push(&cores, hwloc_bitmap_alloc());
        hwloc_bitmap_and(array_last(&cores), core->cpuset, allowed);
    }
    hwloc_bitmap_free(allowed);
    return cores;
}

int machine_take_cores(int index, int count)
{
    hwloc_topology_t topology = load_topology();
    if (!topology)
        return 1;

    core_array cores = allowed_cores(topology);
    const size_t each = cores.count / count;
    hwloc_bitmap_t own = hwloc_bitmap_alloc();
    for (size_t i = 0; i < cores.count; i++) {
        const size_t first = cores.count * index / count;
        if (i >= first && i < first + each)
            hwloc_bitmap_or(own, own, cores.items[i]);
        hwloc_bitmap_free(cores.items[i]);
    }
    if (count > 1 && each > 0)
        hwloc_set_cpubind(topology, own, HWLOC_CPUBIND_THREAD);
    hwloc_bitmap_free(own);
    array_free(&cores);
    hwloc_topology_destroy(topology);

    /* Rounded down: threads that overdraw a quota are all stopped until its next period. */
    return (int)fmax(fmin((double)each, own_limits().cores / count), 1);
}

int machine_cores(void)
{
    return machine_take_cores(0, 1);
}

size_t machine_free_memory(void)
{
    double available = 1024 * read_number("/proc", "meminfo", "MemAvailable:");
    return (size_t)fmin(fmin(available, own_limits().free_memory), 0x1p60);
}

bool machine_check_room(size_t bytes, struct error *error)
{
    return bytes < LARGE_SIZE || (can_map(bytes) && bytes <= machine_free_memory()) ||
           error_fail(error, ERROR_OVERLOADED, "it needs %zu MiB of memory, and less is free now",
                      bytes >> 20);
}

int machine_take_descriptors(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        limit.rlim_cur = limit.rlim_max;
    return (int)MIN_OF(limit.rlim_cur, INT_MAX);
}

void machine_random(void *bytes, size_t size)
{
    if (getentropy(bytes, size) == 0)
        return;
    perror("samewise: getentropy");
    abort();
}

void machine_cpu_name(struct buffer *name)
{
    hwloc_topology_t topology = load_topology();
    hwloc_obj_t package = topology ? hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0) : NULL;
    const char *model = package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL;
    buffer_append(name, str_from(model ? model : "unknown CPU"));
    if (topology)
        hwloc_topology_destroy(topology);
}
