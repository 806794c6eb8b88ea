/* Reads files of weights with pread rather than mmap: the weights are repacked anyway, and a file
 * that shrinks under us then gives an error instead of SIGBUS. */
#include "checkpoint/tensor.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool check_file(int descriptor, uint64_t *size, struct error *error)
{
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return error_fail(error, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_SYSTEM, "%s",
                          strerror(errno));
    if (!S_ISREG(status.st_mode))
        return error_fail(error, ERROR_INVALID, "not a regular file");
    *size = (uint64_t)status.st_size;

    char start[8];
    return tensor_file_read(descriptor, start, sizeof start, 0, error) &&
           (memcmp(start, "version ", sizeof start) != 0 ||
            error_fail(error, ERROR_MALFORMED,
                       "this is a Git LFS pointer, not the weights; run `git lfs pull`"));
}

int tensor_file_open(const char *path, uint64_t *size, struct error *error)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (check_file(descriptor, size, error))
        return descriptor;
    if (descriptor >= 0)
        close(descriptor);
    return -1;
}

bool tensor_file_read(int descriptor, void *to, size_t size, uint64_t offset, struct error *error)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(descriptor, (char *)to + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return error_fail(error, ERROR_MALFORMED, "the file is truncated");
        if (got < 0 && errno != EINTR)
            return error_fail(error, ERROR_SYSTEM, "%s", strerror(errno));
        done += MAX_OF(got, 0);
    }
    return true;
}
