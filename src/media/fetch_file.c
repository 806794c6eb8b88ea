/* Reads file: URLs, within the folder that the operator allows. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "media/fetch_scheme.h"

/* Resolves ".." by the text alone, as in any URL. If the file system did, a path that leaves the
 * allowed folder and comes back would tell which folders exist outside. */
static void append_without_dots(char *path, struct buffer *to)
{
    for (const char *name; (name = strsep(&path, "/"));) {
        if (strcmp(name, "..") == 0 && to->size > 0)
            buffer_truncate(to, strrchr(to->data, '/') - to->data);
        else if (!str_is_among(str_from(name), STR(".|..")) && name[0])
            buffer_format(to, "/%s", name);
    }
}

static bool read_path(struct str rest, struct buffer *path, struct error *error)
{
    if (str_starts_with(rest, STR("//localhost/")))
        rest = str_slice(rest, strlen("//localhost"), rest.size);
    const bool names_host = str_starts_with(rest, STR("//")) && !str_starts_with(rest, STR("///"));
    rest.size = MIN_OF(rest.size, str_find(rest, STR("?")));
    rest.size = MIN_OF(rest.size, str_find(rest, STR("#")));

    struct buffer text = {0};
    buffer_append_unescaped(&text, rest);
    const bool ok = !names_host && text.data[0] == '/' && strlen(text.data) == text.size;
    if (ok)
        append_without_dots(text.data, path);
    buffer_free(&text);
    return ok || error_fail(error, ERROR_INVALID, "a file URL must look like file:///PATH");
}

/* Follows no link, so that one made since the path was resolved cannot lead outside. Looks before
 * it opens, because opening a device or a FIFO has effects. */
static int open_beneath(const char *root, char *relative)
{
    int folder = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    const char *name = strsep(&relative, "/");
    for (; relative && folder >= 0; name = strsep(&relative, "/")) {
        const int inner = openat(folder, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        close(folder);
        folder = inner;
    }
    if (folder < 0)
        return -1;

    struct stat status;
    int file = -1;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode))
        file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    close(folder);
    return file;
}

/* A descriptor, or -1. */
static int open_allowed(const char *allowed, const char *path)
{
    char *root = realpath(allowed, NULL);
    char *real = realpath(path, NULL);
    int file = -1;
    if (root && real) {
        const size_t size = strcmp(root, "/") == 0 ? 0 : strlen(root);
        if (strncmp(real, root, size) == 0 && real[size] == '/')
            file = open_beneath(root, real + size + 1);
    }
    free(root);
    free(real);
    return file;
}

static bool read_all(int file, size_t max_bytes, struct buffer *bytes, struct error *error)
{
    struct stat status;
    if (fstat(file, &status) != 0)
        return error_fail(error, ERROR_INVALID, "cannot read the file: %s", strerror(errno));
    const size_t size = status.st_size;
    if (size > max_bytes)
        return fetch_too_large(max_bytes, error);
    if (!buffer_check_room(bytes, size, error))
        return false;

    char *to = buffer_extend(bytes, size);
    for (size_t done = 0; done < size;) {
        const ssize_t got = TEMP_FAILURE_RETRY(read(file, to + done, size - done));
        if (got <= 0)
            return error_fail(error, ERROR_INVALID, "cannot read the file: %s",
                              got < 0 ? strerror(errno) : "it has shrunk");
        done += got;
    }
    return true;
}

bool fetch_file(const struct fetch *fetch, struct str rest, struct buffer *bytes,
                struct error *error)
{
    if (!fetch->rules->local_path)
        return error_fail(error, ERROR_INVALID,
                          "file URLs need a server started with --allowed-local-media-path");
    struct buffer path = {0};
    if (!read_path(rest, &path, error))
        return false;
    const int file = open_allowed(fetch->rules->local_path, buffer_str(&path).data);
    buffer_free(&path);

    /* One message for every cause, so that it tells nothing of what lies outside. */
    if (file < 0)
        return error_fail(error, ERROR_INVALID,
                          "the URL names no readable file under --allowed-local-media-path");
    const bool ok = read_all(file, fetch->max_bytes, bytes, error);
    close(file);
    return ok;
}
