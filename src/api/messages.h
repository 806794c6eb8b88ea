/* A request's `messages`, as the text that the model reads. */
#pragma once

#include "api/fields.h"

/* Checks the messages, and appends what the chat template makes of them. */
bool messages_render(const struct api *api, const struct fields *fields, struct buffer *prompt,
                     struct error *error);

/* These two are for messages that have been rendered. */
struct str messages_answer_role(const struct api *api, const struct fields *fields);

/* Appends the last message's text, if it has the answer's role. */
void messages_echo(const struct api *api, const struct fields *fields, struct buffer *text);
