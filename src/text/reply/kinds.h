/* Qwen3-Coder writes strings without quotes, so only a tool's schema tells 12 from "12". */
#pragma once

#include <jansson.h>

#include "base/str.h"

enum kind {
    KIND_STRING = 1 << 0,
    KIND_NULL = 1 << 1,
    KIND_BOOLEAN = 1 << 2,
    KIND_INTEGER = 1 << 3,
    KIND_FRACTION = 1 << 4,
    KIND_ARRAY = 1 << 5,
    KIND_OBJECT = 1 << 6,
    ALL_KINDS = (1 << 7) - 1,
};

/* Every kind that the property may have, and perhaps more. The schema may be NULL, or faulty. The
 * work is bounded, and `visits` gets how many schemas and values it took. */
unsigned kinds_of_property(const json_t *schema, const char *name, int *visits);

/* Those of the kinds that a value may have whose text begins so. */
unsigned kinds_narrow(unsigned kinds, struct str start);

/* The JSON that a whole text stands for, which may be in the text; empty if it is a string. Where a
 * string is possible, it is anything that is not of the other kinds. */
struct str kinds_read(unsigned kinds, struct str text);
