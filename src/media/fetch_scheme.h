/* What fetch_bytes and its schemes share. A scheme gets the URL from after its colon as `rest`,
 * and may leave a part of the bytes appended when it fails. */
#pragma once

#include "media/fetch.h"

bool fetch_data(const struct fetch *fetch, struct str rest, struct buffer *bytes,
                struct error *error);
bool fetch_file(const struct fetch *fetch, struct str rest, struct buffer *bytes,
                struct error *error);
bool fetch_http(const struct fetch *fetch, struct str rest, struct buffer *bytes,
                struct error *error);

/* Sets the error, and returns false. */
bool fetch_too_large(size_t max_bytes, struct error *error);
