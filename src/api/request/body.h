/* A request's body, from bytes to JSON. */
#pragma once

#include "api/settings.h"
#include "base/json_size.h"

/* The body must be one object, within the limits on JSON. The caller owns the result. */
json_t *body_parse(struct str body, const struct api_limits *limits, struct error *error);

/* For JSON that a body holds in its strings, before that is parsed: adds to the counts, and fails
 * past the limits. */
bool body_count(struct str body, const struct api_limits *limits, struct json_size *counts,
                struct error *error);
