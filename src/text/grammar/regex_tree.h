/* A parsed regular expression. Parts without anchors or look-aheads are phrases at once; only what
 * depends on its place in the text remains a tree. */
#pragma once

#include "base/arena.h"
#include "text/grammar/regex_sets.h"

enum term_kind {
    TERM_PLAIN,
    TERM_START,
    TERM_END,
    TERM_LAST_LINE_END, /* the end, or before a last line feed, as Python reads "$" */
    TERM_AHEAD,
    TERM_NOT_AHEAD,
    TERM_SEQUENCE,
    TERM_CHOICE,
    TERM_REPEAT,
};

struct term {
    enum term_kind kind;
    phrase plain; /* what it matches where no anchor holds, unless it looks ahead */
    bool looks_ahead;
    struct bounds bounds;
    const struct term *parts;
    size_t count;
};

/* The parts are in the arena. */
struct term regex_parse(struct phrasebook *book, struct arena *arena, struct str pattern,
                        struct regex_mode mode);
