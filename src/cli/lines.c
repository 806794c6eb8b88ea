/* Splits what is read into lines. */
#include "cli/lines.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

static struct str trim(struct str line)
{
    return str_trim_end(str_skip_byte_order_mark(line));
}

/* The next line among the bytes that have been read. */
static enum line_status split(struct lines *lines, struct str *line)
{
    const struct str text = buffer_str(&lines->text);
    for (;;) {
        const char *newline = memchr(text.data + lines->scanned, '\n', text.size - lines->scanned);
        lines->scanned = newline ? (size_t)(newline - text.data) : text.size;
        const struct str whole = str_slice(text, lines->start, lines->scanned);
        lines->overlong |= whole.size > lines->max_size;
        if (!newline && !lines->at_end)
            return LINE_PENDING;
        if (!newline && whole.size == 0 && !lines->overlong)
            return LINE_END;

        lines->number++;
        lines->has_ending = newline;
        lines->scanned += lines->has_ending;
        lines->start = lines->scanned;
        if (lines->overlong) {
            lines->overlong = false;
            return LINE_TOO_LONG;
        }
        *line = trim(whole);
        if (line->size > 0)
            return LINE_READY;
    }
}

static bool read_more(struct lines *lines, struct error *error)
{
    const size_t spent = lines->overlong ? lines->text.size : lines->start;
    if (spent > 0) {
        memmove(lines->text.data, lines->text.data + spent, lines->text.size - spent);
        buffer_truncate(&lines->text, lines->text.size - spent);
        lines->scanned -= spent;
        lines->start = 0;
    }
    if (poll(&(struct pollfd){lines->file, POLLIN}, 1, 0) <= 0)
        return true;

    char chunk[1 << 16];
    const ssize_t size = read(lines->file, chunk, sizeof chunk);
    if (size < 0)
        return errno == EINTR || errno == EAGAIN ||
               error_fail(error, ERROR_SYSTEM, "%s: %s", lines->path, strerror(errno));
    const struct str piece = {chunk, size};
    if (!lines->begun &&
        (str_starts_with(piece, STR("\xFF\xFE")) || str_starts_with(piece, STR("\xFE\xFF"))))
        return error_fail(error, ERROR_MALFORMED, "%s is UTF-16: save it as UTF-8", lines->path);

    buffer_append(&lines->text, piece);
    lines->begun = true;
    lines->at_end = size == 0;
    return true;
}

enum line_status lines_next(struct lines *lines, struct str *line, struct error *error)
{
    const enum line_status status = split(lines, line);
    if (status != LINE_PENDING)
        return status;
    return read_more(lines, error) ? split(lines, line) : LINE_FAILED;
}

void lines_free(struct lines *lines)
{
    buffer_free(&lines->text);
}
