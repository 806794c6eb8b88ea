/* Reads a file or a pipe line by line, in the memory of its longest line, and without waiting.
 * Blank lines are passed over, and a line comes without its byte-order mark and its ending. */
#pragma once

#include "base/str.h"

/* Starts with its first three fields set. The caller opens and closes the file. */
struct lines {
    const char *path; /* for errors */
    int file;
    size_t max_size; /* of a line */

    int64_t number;  /* of the line last given, from 1 */
    bool has_ending; /* whether a newline follows it */

    struct buffer text;
    size_t start,
        scanned; /* in `text`: the next line begins there, and has no newline before there */
    bool begun, overlong, at_end;
};

enum line_status {
    LINE_READY,
    LINE_TOO_LONG, /* it has its number, but no text */
    LINE_PENDING,  /* ask again once the file can be read */
    LINE_END,
    LINE_FAILED,
};

/* `line` is valid until the next call. */
enum line_status lines_next(struct lines *lines, struct str *line, struct error *error);

void lines_free(struct lines *lines);
