/* Stands in for the C library's calls, and passes on those that are not to fail. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "faults.h"

enum {
    SHORT_SIZE = 100
};

/* The function that this library hides. */
#define REAL(name)                                                                                 \
    ({                                                                                             \
        static void *_Atomic found;                                                                \
        if (!found)                                                                                \
            found = dlsym(RTLD_NEXT, #name);                                                       \
        (__typeof__(name) *)atomic_load(&found);                                                   \
    })

static bool fails(enum fault_kind kind, const char *path)
{
    return faults_meet(kind, path) == FAULT_ERROR;
}

/* Memory and threads. */

void *malloc(size_t size)
{
    return fails(FAULT_ALLOCATION, NULL) ? NULL : REAL(malloc)(size);
}

void *calloc(size_t count, size_t size)
{
    return fails(FAULT_ALLOCATION, NULL) ? NULL : REAL(calloc)(count, size);
}

void *realloc(void *old, size_t size)
{
    return fails(FAULT_ALLOCATION, NULL) ? NULL : REAL(realloc)(old, size);
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset)
{
    if (fails(FAULT_ALLOCATION, NULL))
        return MAP_FAILED;
    return REAL(mmap)(address, size, protection, flags, file, offset);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *context)
{
    return fails(FAULT_THREAD, NULL) ? EAGAIN
                                     : REAL(pthread_create)(thread, attributes, run, context);
}

/* Reading. */

int access(const char *path, int mode)
{
    return fails(FAULT_READ, path) ? -1 : REAL(access)(path, mode);
}

int stat(const char *path, struct stat *status)
{
    return fails(FAULT_READ, path) ? -1 : REAL(stat)(path, status);
}

int lstat(const char *path, struct stat *status)
{
    return fails(FAULT_READ, path) ? -1 : REAL(lstat)(path, status);
}

int fstat(int file, struct stat *status)
{
    return faults_meet_descriptor(FAULT_READ, file) == FAULT_ERROR ? -1 : REAL(fstat)(file, status);
}

int open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (fails(flags & O_CREAT ? FAULT_WRITE : FAULT_READ, path))
        return -1;
    return REAL(open)(path, flags, mode);
}

/* The bytes that a read or a write may move, or -1. */
static ssize_t allow(enum fault_kind kind, int file, size_t size)
{
    switch (faults_meet_descriptor(kind, file)) {
    case FAULT_ERROR:
        return -1;
    case FAULT_SHORT:
        return (ssize_t)MIN_OF(DIVIDE_UP(size, 2), SHORT_SIZE);
    case FAULT_END:
        return 0;
    default:
        return (ssize_t)size;
    }
}

ssize_t read(int file, void *to, size_t size)
{
    const ssize_t allowed = allow(FAULT_READ, file, size);
    return allowed < 0 ? -1 : REAL(read)(file, to, allowed);
}

ssize_t pread(int file, void *to, size_t size, off_t offset)
{
    const ssize_t allowed = allow(FAULT_READ, file, size);
    return allowed < 0 ? -1 : REAL(pread)(file, to, allowed, offset);
}

/* stdio calls the kernel past any preloaded library, so its streams are rebuilt on `read`. */

static ssize_t read_stream(void *stream, char *to, size_t size)
{
    return read(fileno(stream), to, size);
}

static int seek_stream(void *stream, off64_t *offset, int whence)
{
    *offset = lseek(fileno(stream), *offset, whence);
    return *offset < 0 ? -1 : 0;
}

static int close_stream(void *stream)
{
    return fclose(stream);
}

static FILE *rebuild(FILE *stream, const char *mode)
{
    if (!stream || mode[0] != 'r' || !faults_watch(FAULT_READ, fileno(stream)))
        return stream;
    const cookie_io_functions_t calls = {read_stream, NULL, seek_stream, close_stream};
    FILE *rebuilt = fopencookie(stream, mode, calls);
    rebuilt->_fileno = fileno(stream);
    return rebuilt;
}

FILE *fopen(const char *path, const char *mode)
{
    return fails(FAULT_READ, path) ? NULL : rebuild(REAL(fopen)(path, mode), mode);
}

FILE *fopen64(const char *path, const char *mode)
{
    return fopen(path, mode);
}

FILE *fdopen(int file, const char *mode)
{
    return rebuild(REAL(fdopen)(file, mode), mode);
}

/* Writing. */

ssize_t write(int file, const void *from, size_t size)
{
    const ssize_t allowed = allow(FAULT_WRITE, file, size);
    return allowed < 0 ? -1 : REAL(write)(file, from, allowed);
}

ssize_t pwrite(int file, const void *from, size_t size, off_t offset)
{
    const ssize_t allowed = allow(FAULT_WRITE, file, size);
    return allowed < 0 ? -1 : REAL(pwrite)(file, from, allowed, offset);
}

int fsync(int file)
{
    return faults_meet_descriptor(FAULT_WRITE, file) == FAULT_ERROR ? -1 : REAL(fsync)(file);
}

int mkdir(const char *path, mode_t mode)
{
    return fails(FAULT_WRITE, path) ? -1 : REAL(mkdir)(path, mode);
}

int rename(const char *from, const char *to)
{
    return fails(FAULT_WRITE, to) ? -1 : REAL(rename)(from, to);
}

int symlink(const char *target, const char *path)
{
    return fails(FAULT_WRITE, path) ? -1 : REAL(symlink)(target, path);
}
