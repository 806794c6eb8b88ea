/* A request's `tools` and `tool_choice`, and the calls in its messages. */
#pragma once

#include "api/request/body.h"
#include "api/request/fields.h"
#include "text/reply/style.h"

/* Checks the fields, and sets all that the style says of calls but their format. The caller owns
 * its `tools`, even on failure. */
bool tools_read(struct reply_style *style, const struct api *api, const struct fields *fields,
                struct error *error);

/* What the template gets as `tools`, or NULL. The body owns it. */
json_t *tools_to_show(const struct api *api, const struct fields *fields);

/* Fails unless the text names each of the style's tools. */
bool tools_check_shown(const struct reply_style *style, struct str text, struct error *error);

/* The calls of one conversation. */
struct call_history {
    const struct api_limits *limits;
    const struct call_format *format; /* or NULL */
    bool is_rendered;                 /* by the template */
    struct json_size counts;          /* of the arguments so far; starts as `{0}` */
};

/* Gives the message for the template the calls or the call's id of the request's message. */
bool tools_pass_on(struct call_history *history, const json_t *message, json_t *for_template,
                   struct error *error);
