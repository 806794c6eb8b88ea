/* A request's body, from bytes to JSON. */
#pragma once

#include "api/settings.h"
#include "base/str.h"

/* The body must be one object, within the limits on JSON. The caller owns the result. */
json_t *body_parse(struct str body, const struct api_limits *limits, struct error *error);
