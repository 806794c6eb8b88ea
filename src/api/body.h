/* A request's body, from bytes to JSON. */
#pragma once

#include <jansson.h>

#include "base/str.h"

/* Parsed, a value takes about 40 bytes and an object over 200, however briefly they were written.
 * These bound that memory, with room for a prompt of two million token ids. */
enum {
    MAX_JSON_VALUES = 1 << 21,
    MAX_JSON_CONTAINERS = 1 << 17,
};

/* The body must be one object. The caller owns the result. */
json_t *body_parse(struct str body, struct error *error);
