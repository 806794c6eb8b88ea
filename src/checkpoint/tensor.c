/* Reads files of weights with pread rather than mmap: the weights are repacked anyway, and a file
 * that shrinks under us then gives an error instead of SIGBUS. */
#include "checkpoint/tensor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct {
    const char *name, *torch_name;
    size_t size;
} code_types[] = {
    [CODE_NONE] = {"F32, F16 or BF16"},           [CODE_INT8] = {"I8", "int8", 1},
    [CODE_INT32] = {"I32", "int32", 4},           [CODE_INT64] = {"I64", "int64", 8},
    [CODE_FP8] = {"F8_E4M3", "float8_e4m3fn", 1},
};

enum code_type code_type_from_name(const char *name)
{
    for (enum code_type type = CODE_INT8; type < COUNT_OF(code_types); type++)
        if (strcmp(name, code_types[type].name) == 0 ||
            strcmp(name, code_types[type].torch_name) == 0)
            return type;
    return CODE_NONE;
}

const char *code_type_name(enum code_type type)
{
    return code_types[type].name;
}

size_t tensor_element_size(const struct tensor *tensor)
{
    return tensor->dtype == DTYPE_OTHER ? code_types[tensor->code_type].size
                                        : dtype_size(tensor->dtype);
}

void tensor_format_shape(const struct tensor *tensor, struct buffer *text)
{
    for (int i = 0; i < tensor->rank; i++)
        buffer_format(text, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
}

bool tensor_check_shape(const struct tensor *tensor, const struct tensor *wanted,
                        struct error *error)
{
    if (tensor->rank == wanted->rank &&
        memcmp(tensor->shape, wanted->shape, sizeof wanted->shape) == 0)
        return true;
    struct buffer found = {0}, implied = {0};
    tensor_format_shape(tensor, &found);
    tensor_format_shape(wanted, &implied);
    error_set(error, ERROR_MALFORMED, "%s: tensor %s has shape [%s], but config.json implies [%s]",
              tensor->path, tensor->name, buffer_str(&found).data, buffer_str(&implied).data);
    buffer_free(&found);
    buffer_free(&implied);
    return false;
}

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
