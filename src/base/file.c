/* Reads whole files. */
#include "base/file.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MAX_TEXT_SIZE = 1 << 30
};

bool file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static bool read_stream(FILE *file, struct buffer *text, struct error *error)
{
    char chunk[1 << 16];
    size_t size;
    for (bool first = true; (size = fread(chunk, 1, sizeof chunk, file)) > 0; first = false) {
        struct str piece = {chunk, size};
        if (first && str_starts_with(piece, STR("\xEF\xBB\xBF")))
            piece = str_slice(piece, 3, size);
        buffer_append(text, piece);
        if (text->size > MAX_TEXT_SIZE)
            return error_fail(error, ERROR_TOO_LARGE, "larger than 1 GiB");
    }
    return !ferror(file) || error_fail(error, ERROR_SYSTEM, "%s", strerror(errno));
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

json_t *file_read_json(const char *path, struct error *error)
{
    struct buffer text = {0};
    json_t *json = NULL;
    if (file_read_text(path, &text, error)) {
        json_error_t why;
        json = json_loadb(buffer_str(&text).data, text.size,
                          JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &why);
        if (!json)
            error_set(error, ERROR_MALFORMED, "%s: not valid JSON at line %d: %s", path, why.line,
                      why.text);
    }
    buffer_free(&text);

    if (json && !json_is_object(json)) {
        error_set(error, ERROR_MALFORMED, "%s: expected a JSON object", path);
        json_decref(json);
        return NULL;
    }
    return json;
}
