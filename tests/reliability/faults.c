/* Counts calls, and picks those that the test has ordered to fail. */
#include "faults.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/random.h"

enum {
    MAX_CALLS = 1 << 18,
    MAX_FRAMES = 32,
    PLACE_FRAMES = 4,
};

/* As `Orders` in faults.py. */
struct orders {
    _Atomic int kind, manner, first, last;
    _Atomic int surveys, calls, struck;
    char folder[PATH_MAX];
    char victim[PATH_MAX];      /* the path of the first call that was struck, or else its stack */
    uint64_t places[MAX_CALLS]; /* in a survey, a hash of each call's stack */
};

static const int error_numbers[] = {[FAULT_ALLOCATION] = ENOMEM,
                                    [FAULT_READ] = EIO,
                                    [FAULT_WRITE] = ENOSPC,
                                    [FAULT_THREAD] = EAGAIN};

/* These use some of their allocations unchecked, and take no allocator that could check for them.
 */
static const char *const careless_libraries[] = {"libhwloc", "libsndfile", "libsoxr"};

static struct orders *orders;
static _Thread_local bool is_inside __attribute__((tls_model("initial-exec")));

/* Children, such as ffmpeg, run undisturbed. */
__attribute__((constructor)) static void take_orders(void)
{
    const char *path = getenv("FAULTS_FILE");
    const int file = path ? open(path, O_RDWR) : -1;
    void *shared = mmap(NULL, sizeof *orders, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        abort();
    close(file);
    unsetenv("LD_PRELOAD");
    backtrace(&(void *){0}, 1); /* the first call loads a library */
    orders = shared;
}

struct stack {
    void *frames[MAX_FRAMES];
    int depth;
};

static const char *library_of(void *address, size_t *offset)
{
    struct dl_find_object found;
    if (_dl_find_object(address, &found) != 0)
        return "";
    const struct link_map *library = found.dlfo_link_map;
    *offset = (uintptr_t)address - library->l_addr;
    return library->l_name[0] ? basename(library->l_name) : program_invocation_short_name;
}

static void note_victim(const struct stack *stack, const char *path)
{
    FILE *note = fmemopen(orders->victim, sizeof orders->victim, "w");
    if (path)
        fputs(path, note);
    for (int i = 0; !path && i < stack->depth; i++) {
        size_t offset = 0;
        const char *library = library_of(stack->frames[i], &offset);
        fprintf(note, "%s+%#zx ", library, offset);
    }
    fclose(note);
}

static bool is_spared(const struct stack *stack)
{
    for (int i = 0; i < stack->depth; i++) {
        const char *library = library_of(stack->frames[i], &(size_t){0});
        for (size_t j = 0; j < COUNT_OF(careless_libraries); j++) {
            if (strstr(library, careless_libraries[j]))
                return true;
        }
    }
    return false;
}

static bool is_ours(const char *library)
{
    return strstr(library, "samewise") || strcmp(library, program_invocation_short_name) == 0;
}

/* By the call's own address, and the innermost frames that are in our code. */
static uint64_t place_of(const struct stack *stack)
{
    uint64_t hash = 0;
    for (int i = 0, taken = 0; i < stack->depth && taken <= PLACE_FRAMES; i++) {
        const char *library = library_of(stack->frames[i], &(size_t){0});
        if (taken == 0 ? strcmp(library, "libfaults.so") == 0 : !is_ours(library))
            continue;
        hash = random_mix(hash + (uintptr_t)stack->frames[i]);
        taken++;
    }
    return hash;
}

static bool is_struck(const char *path)
{
    const int number = orders->calls++;
    const bool is_due = number >= orders->first && number <= orders->last;
    if (!is_due && !orders->surveys)
        return false;

    struct stack stack;
    stack.depth = backtrace(stack.frames, MAX_FRAMES);
    if (orders->surveys && number < MAX_CALLS)
        orders->places[number] = place_of(&stack);
    if (!is_due || is_spared(&stack))
        return false;
    if (orders->struck++ == 0)
        note_victim(&stack, path);
    return true;
}

static bool is_ordered(enum fault_kind kind)
{
    return orders && !is_inside && orders->kind == (int)kind;
}

static bool is_in_folder(const char *path)
{
    return strncmp(path, orders->folder, strlen(orders->folder)) == 0;
}

enum fault_manner faults_meet(enum fault_kind kind, const char *path)
{
    if (!is_ordered(kind) || (path && !is_in_folder(path)))
        return FAULT_NONE;
    is_inside = true;
    const enum fault_manner manner = is_struck(path) ? orders->manner : FAULT_NONE;
    is_inside = false;

    if (manner == FAULT_KILL)
        raise(SIGKILL);
    if (manner == FAULT_ERROR)
        errno = error_numbers[kind];
    return manner;
}

static bool find_path(int descriptor, char path[PATH_MAX])
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    const ssize_t size = readlink(link, path, PATH_MAX - 1);
    path[size > 0 ? size : 0] = '\0';
    return size > 0;
}

enum fault_manner faults_meet_descriptor(enum fault_kind kind, int descriptor)
{
    char path[PATH_MAX];
    return is_ordered(kind) && find_path(descriptor, path) ? faults_meet(kind, path) : FAULT_NONE;
}

bool faults_watch(enum fault_kind kind, int descriptor)
{
    char path[PATH_MAX];
    return is_ordered(kind) && find_path(descriptor, path) && is_in_folder(path);
}
