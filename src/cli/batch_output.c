/* Opens, resumes and writes the output of a batch. */
#include "cli/batch_output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/batch_format.h"
#include "cli/lines.h"

enum {
    MAX_RESULT_SIZE = 1 << 30
};

static bool fail_system(const struct batch_output *output, struct error *error)
{
    return error_fail(error, ERROR_SYSTEM, "%s: %s", output->path, strerror(errno));
}

static bool write_all(int file, struct str text)
{
    while (text.size > 0) {
        const ssize_t size = write(file, text.data, text.size);
        if (size < 0 && errno != EINTR)
            return false;
        text = str_slice(text, MAX_OF(size, 0), text.size);
    }
    return true;
}

/* Opens whatever is at the path now, in place of the file that was open. */
static bool open_and_lock(struct batch_output *output, struct error *error)
{
    if (output->file >= 0)
        close(output->file);
    output->file = open(output->path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    struct stat status;
    if (output->file < 0 || fstat(output->file, &status) != 0)
        return fail_system(output, error);
    output->is_file = S_ISREG(status.st_mode);
    if (output->is_file && flock(output->file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return error_fail(error, ERROR_INVALID, "%s is being written by another run", output->path);
    return true;
}

/* What to do with the answers in an earlier output. */
struct review {
    struct batch_ids *ids; /* if set, they are noted here */
    int copy;              /* unless it is -1, they are written here */
};

static bool review_line(struct batch_output *output, struct review review,
                        const struct lines *lines, struct str line, struct error *error)
{
    struct batch_request request = {0};
    const enum batch_line kind = batch_read_result(line, &request);
    if (kind == BATCH_OTHER || (kind == BATCH_FRAGMENT && lines->has_ending))
        return error_fail(error, ERROR_MALFORMED, "cannot resume: line %lld of %s is not a result",
                          (long long)lines->number, output->path);
    output->needs_tidying |= kind != BATCH_ANSWER || !lines->has_ending;
    if (kind != BATCH_ANSWER)
        return true;

    if (review.ids)
        batch_ids_get(review.ids, str_from_json(request.custom_id))->request = request.fingerprint;
    batch_free_request(&request);
    return review.copy < 0 || (write_all(review.copy, line) && write_all(review.copy, STR("\n"))) ||
           fail_system(output, error);
}

static bool review_answers(struct batch_output *output, struct review review, struct error *error)
{
    struct lines lines = {output->path, open(output->path, O_RDONLY | O_CLOEXEC), MAX_RESULT_SIZE};
    if (lines.file < 0)
        return fail_system(output, error);

    enum line_status status = LINE_PENDING;
    while (status != LINE_END && error->kind == ERROR_NONE) {
        struct str line;
        status = lines_next(&lines, &line, error);
        if (status == LINE_READY)
            review_line(output, review, &lines, line, error);
        if (status == LINE_TOO_LONG)
            error_set(error, ERROR_TOO_LARGE, "cannot resume: line %lld of %s is over 1 GiB",
                      (long long)lines.number, output->path);
    }
    close(lines.file);
    lines_free(&lines);
    return error->kind == ERROR_NONE;
}

static bool is_same_file(int a, int b)
{
    struct stat first, second;
    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && S_ISREG(first.st_mode) &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* By whatever name: it is the shell's to open, and must not be moved or cut. */
static bool is_standard_output(const char *path)
{
    struct stat named, standard;
    return strcmp(path, "-") == 0 ||
           (stat(path, &named) == 0 && fstat(STDOUT_FILENO, &standard) == 0 &&
            named.st_dev == standard.st_dev && named.st_ino == standard.st_ino);
}

bool batch_output_open(struct batch_output *output, int input, struct batch_ids *ids,
                       struct error *error)
{
    output->file = -1;
    if (is_standard_output(output->path)) {
        output->file = dup(STDOUT_FILENO);
        if (output->file < 0)
            return fail_system(output, error);
    } else {
        const bool is_new = lstat(output->path, &(struct stat){0}) != 0;
        if (!open_and_lock(output, error))
            return false;
        output->remove_at_end = is_new;
    }

    if (is_same_file(input, output->file))
        return error_fail(error, ERROR_INVALID, "%s is the input, and cannot be the output too",
                          output->path);
    if (output->resume && !output->is_file)
        return error_fail(error, ERROR_INVALID, "--resume needs a regular file, which %s is not",
                          output->path);
    return !output->resume || review_answers(output, (struct review){ids, -1}, error);
}

/* Results that were private stay so, on a file system that has modes. */
static void copy_mode(const struct stat *from, int file)
{
    fchmod(file, from->st_mode & ACCESSPERMS);
}

/* Takes out the failures, which are tried again, and a last line that was cut short. The answers go
 * to a copy that then takes the file's place, so that they are on disk at every moment. */
static bool tidy(struct batch_output *output, const char *real_path, struct error *error)
{
    struct buffer name = {0};
    buffer_format(&name, "%s.XXXXXX", real_path);
    const int copy = mkostemp(name.data, O_CLOEXEC);
    struct stat status;
    if (copy >= 0 && fstat(output->file, &status) == 0)
        copy_mode(&status, copy);
    const bool ok = copy >= 0 && review_answers(output, (struct review){NULL, copy}, error) &&
                    fsync(copy) == 0 && rename(name.data, real_path) == 0;
    if (!ok)
        error_set(error, ERROR_SYSTEM, "cannot rewrite %s: %s", output->path, strerror(errno));
    if (copy >= 0 && !ok)
        unlink(name.data);
    if (copy >= 0)
        close(copy);
    buffer_free(&name);
    return ok && open_and_lock(output, error);
}

static bool move_aside(struct batch_output *output, const char *real_path, struct error *error)
{
    struct buffer name = {0};
    for (int i = 1; i == 1 || lstat(name.data, &(struct stat){0}) == 0; i++) {
        buffer_truncate(&name, 0);
        buffer_format(&name, "%s.%d", real_path, i);
    }

    struct stat status;
    const bool ok = fstat(output->file, &status) == 0 && rename(real_path, name.data) == 0;
    if (ok)
        log_warning("%s was not empty, and is kept as %s; --resume continues an output, and "
                    "--overwrite replaces it",
                    output->path, name.data);
    else
        error_set(error, ERROR_SYSTEM,
                  "%s is not empty, and cannot be moved to %s (%s): give --resume or --overwrite",
                  output->path, name.data, strerror(errno));
    buffer_free(&name);
    if (!ok || !open_and_lock(output, error))
        return false;
    copy_mode(&status, output->file);
    return true;
}

bool batch_output_begin(struct batch_output *output, struct error *error)
{
    output->remove_at_end = false;
    if (!output->is_file || lseek(output->file, 0, SEEK_END) == 0)
        return true;
    if (output->overwrite)
        return ftruncate(output->file, 0) == 0 || fail_system(output, error);

    char real_path[PATH_MAX];
    if (!realpath(output->path, real_path))
        return fail_system(output, error);
    if (!output->resume)
        return move_aside(output, real_path, error);
    return !output->needs_tidying || tidy(output, real_path, error);
}

bool batch_output_write(struct batch_output *output, struct str line, struct error *error)
{
    const off_t size = output->is_file ? lseek(output->file, 0, SEEK_END) : 0;
    if (write_all(output->file, line))
        return true;
    fail_system(output, error);
    if (output->is_file && ftruncate(output->file, size) != 0)
        log_warning("the last line of %s is cut short", output->path);
    return false;
}

bool batch_output_close(struct batch_output *output, struct error *error)
{
    if (output->file < 0)
        return true;
    if (output->remove_at_end)
        unlink(output->path);
    const bool ok = !output->is_file || fsync(output->file) == 0 || fail_system(output, error);
    close(output->file);
    return ok;
}
