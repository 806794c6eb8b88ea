/* Whole files. Every error begins with the file's path. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/str.h"

bool file_exists(const char *path);

/* Appends a text file to `text`, without a leading byte-order mark. Refuses files over 1 GiB. */
bool file_read_text(const char *path, struct buffer *text, struct error *error);

/* Reads a file that holds one JSON object. All numbers come as reals, because published files hold
 * integers of over 64 bits: read them with json_number_value. The caller owns the result. */
json_t *file_read_json(const char *path, struct error *error);
