/* Reads whole files. */
#include "base/file.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json_size.h"
#include "base/machine.h"

enum {
    MAX_TEXT_SIZE = 1 << 30
};

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

bool file_may_exist(const char *path)
{
    return file_exists(path) || (errno != ENOENT && errno != ENOTDIR);
}

static bool read_stream(FILE *file, struct buffer *text, struct error *error)
{
    struct stat status;
    if (fstat(fileno(file), &status) != 0)
        return error_fail(error, ERROR_SYSTEM, "%s", strerror(errno));
    if (status.st_size > MAX_TEXT_SIZE)
        return error_fail(error, ERROR_TOO_LARGE, "larger than 1 GiB");
    if (!machine_check_room(3 * (size_t)status.st_size, error)) /* while the buffer doubles */
        return false;

    char chunk[1 << 16];
    size_t total = 0;
    for (size_t size; (size = fread(chunk, 1, sizeof chunk, file)) > 0; total += size) {
        const struct str piece = {chunk, size};
        buffer_append(text, total == 0 ? str_skip_byte_order_mark(piece) : piece);
        if (text->size > MAX_TEXT_SIZE)
            return error_fail(error, ERROR_TOO_LARGE, "larger than 1 GiB");
    }
    if (ferror(file))
        return error_fail(error, ERROR_SYSTEM, "%s", strerror(errno));
    return total >= (size_t)status.st_size ||
           error_fail(error, ERROR_SYSTEM, "it has shrunk while it was being read");
}

bool file_read_text(const char *path, struct buffer *text, struct error *error)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_fail(error, errno == ENOENT ? ERROR_NOT_FOUND : ERROR_SYSTEM, "%s: %s", path,
                          strerror(errno));

    bool ok = read_stream(file, text, error);
    fclose(file);
    if (!ok)
        error_prefix(error, "%s", path);
    return ok;
}

static json_t *parse_object(struct str text, struct error *error)
{
    if (!json_size_fits(text, error))
        return NULL;
    json_error_t why;
    json_t *json = json_loadb(text.data, text.size, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &why);
    if (json_is_object(json))
        return json;

    if (json)
        error_set(error, ERROR_MALFORMED, "expected a JSON object");
    else
        error_set(error, ERROR_MALFORMED, "not valid JSON at line %d: %s", why.line, why.text);
    json_decref(json);
    return NULL;
}

json_t *file_read_json(const char *path, struct error *error)
{
    struct buffer text = {0};
    json_t *json = NULL;
    if (file_read_text(path, &text, error)) {
        struct error why = {0};
        json = parse_object(buffer_str(&text), &why);
        if (!json)
            error_set(error, why.kind, "%s: %s", path, why.message);
    }
    buffer_free(&text);
    return json;
}
