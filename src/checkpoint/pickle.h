/* Python's pickles of protocols 2 to 5, read as data. Nothing is imported or called: where the
 * pickle asks for a call, the result is a record of that request. */
#pragma once

#include <stdio.h>

#include "base/arena.h"

enum pickle_kind {
    PICKLE_NONE,
    PICKLE_INTEGER, /* a bool too */
    PICKLE_NUMBER,  /* a float or an integer of over 64 bits; `text` has its bytes */
    PICKLE_TEXT,    /* str or bytes */
    PICKLE_GLOBAL,  /* `text` is "module.name" */
    PICKLE_TUPLE,
    PICKLE_LIST,
    PICKLE_DICT,       /* its items are keys and values in turn */
    PICKLE_CALL,       /* `text` is the global; its items are as a dict's. Its state is dropped */
    PICKLE_PERSISTENT, /* a reference to something outside the pickle; `arguments` is its id */
};

/* Values may share parts or contain themselves, so a walk needs a depth of its own. */
struct pickle_value {
    enum pickle_kind kind;
    int64_t integer;
    struct str text;                      /* followed by a NUL */
    const struct pickle_value *arguments; /* a tuple */
    const struct pickle_value **items;
    size_t count, capacity;
};

struct pickle_source {
    FILE *file;                        /* at the pickle's first byte; it is left after the last */
    uint64_t size;                     /* the most that the pickle can have */
    bool (*allows)(struct str global); /* any other global is refused by name */
};

/* The result lives in `arena`. Refuses a pickle of over 64 MiB or 2^22 instructions; below that,
 * time and memory are linear in its size, and nothing recurses. */
const struct pickle_value *pickle_load(struct pickle_source source, struct arena *arena,
                                       struct error *error);

/* Item `index` of a tuple or a list, or a None where there is no such item. */
const struct pickle_value *pickle_item(const struct pickle_value *sequence, size_t index);
