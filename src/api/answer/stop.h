/* Cuts a text that arrives in pieces at the first stop string. Whatever could still become one is
 * held back, so no part of a stop string is ever let out. Time is linear in the text. */
#pragma once

#include "base/arena.h"
#include "base/array.h"

struct stop {
    struct str text;
    size_t *border; /* [n]: the longest proper prefix of text[0, n) that is also its suffix */
};

/* Starts as `{0}`. Any number of filters may share it. */
struct stop_set {
    ARRAY(struct stop) stops;
    struct arena arena;
};

/* Copies the string, which may not be empty. */
void stop_set_add(struct stop_set *set, struct str text);
void stop_set_free(struct stop_set *set);

struct stop_filter {
    const struct stop_set *set;
    bool paused;     /* the owner's to set: stop strings that end meanwhile are plain text */
    size_t *matched; /* the text so far ends with this many bytes of each stop string */
    struct str held; /* always the start of some stop string, so it needs no storage */
};

struct stop_filter stop_filter_create(const struct stop_set *set);
void stop_filter_free(struct stop_filter *filter);

/* Appends to `out` what is now known to precede any stop string. Returns the stop string that has
 * been completed, if any, after which nothing more may be pushed; the set owns it. Of those that
 * end at the same byte, the first in the set counts. */
const struct str *stop_filter_push(struct stop_filter *filter, struct str text, struct buffer *out);

/* Appends what is held back: the start of a stop string, or the one that was completed. */
void stop_filter_finish(struct stop_filter *filter, struct buffer *out);
