/* A request's body, from bytes to JSON. */
#pragma once

#include "api/settings.h"
#include "base/str.h"

/* The body must be one object, within the limits on JSON. The caller owns the result. */
json_t *body_parse(struct str body, const struct api_limits *limits, struct error *error);

struct body_counts {
    size_t values, containers;
};

/* For JSON that a body holds in its strings, before that is parsed: adds to the counts, and fails
 * past the limits. Whether the syntax is right is left to the parser. */
bool body_count(struct str body, const struct api_limits *limits, struct body_counts *counts,
                struct error *error);
