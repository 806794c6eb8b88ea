/* A request's `messages`, as the text that the model reads. */
#pragma once

#include "api/request/fields.h"
#include "text/reply/style.h"

/* Checks the messages and the tools, and appends what the chat template makes of them. Fills a
 * `{0}` style with what may follow that; the caller owns its `tools`, even on failure. */
bool messages_render(const struct api *api, const struct fields *fields, struct buffer *prompt,
                     struct reply_style *style, struct error *error);

/* These two are for messages that have been rendered. */
struct str messages_answer_role(const struct api *api, const struct fields *fields);

/* Appends the last message's text, if it has the answer's role. */
void messages_echo(const struct api *api, const struct fields *fields, struct buffer *text);
