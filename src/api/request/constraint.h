/* The form that a request demands of its answer, by `response_format`, `structured_outputs` or one
 * of the `guided_` fields, and by tools that are required or strict. */
#pragma once

#include "api/request/fields.h"
#include "text/reply/style.h"

/* Moves what --structured-outputs-config says into the other settings. */
bool constraint_read_config(struct api_settings *settings, struct error *error);

/* Gives the rules a grammar if the request asks for one. They then hold it. Where content is
 * constrained, calls are too, and the style is changed to say so. */
bool constraint_settle(struct token_rules *rules, struct reply_style *style, const struct api *api,
                       const struct fields *fields, struct error *error);
