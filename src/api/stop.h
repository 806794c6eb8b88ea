/* Cuts a text that arrives in pieces at the first stop string. Whatever could still become one is
 * held back, so no part of a stop string is ever let out. Time is linear in the text. */
#pragma once

#include "base/str.h"

struct stop_filter;

/* Copies the strings, of which none may be empty. There may be no strings at all. */
struct stop_filter *stop_filter_create(const struct str *stops, size_t count);
void stop_filter_free(struct stop_filter *filter);

/* Appends to `out` what is now known to precede any stop string. Returns the stop string that has
 * been completed, if any, after which nothing more may be pushed; the filter owns it. Of those that
 * end at the same byte, the first in the list counts. */
const struct str *stop_filter_push(struct stop_filter *filter, struct str text, struct buffer *out);

/* Appends what is held back, for a text that has ended without a stop string. */
void stop_filter_finish(struct stop_filter *filter, struct buffer *out);
