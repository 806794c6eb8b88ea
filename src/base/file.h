/* Whole files. Every error begins with the file's path. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/str.h"

/* They differ where the system cannot tell. A file that would change an answer is looked for with
 * the second, so that reading it then names the cause. */
bool file_exists(const char *path);
bool file_may_exist(const char *path);

/* Appends a text file to `text`, without a leading byte-order mark. Refuses files over 1 GiB. */
bool file_read_text(const char *path, struct buffer *text, struct error *error);

/* Reads a file that holds one JSON object. All numbers come as reals, because published files hold
 * integers of over 64 bits: read them with json_number_value. The caller owns the result. */
json_t *file_read_json(const char *path, struct error *error);
