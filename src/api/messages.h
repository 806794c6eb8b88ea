/* A request's `messages`, as the text that the model reads. */
#pragma once

#include "api/fields.h"

/* Checks the messages, and appends what the chat template makes of them. */
bool messages_render(const struct chat_template *template, const struct fields *fields,
                     struct buffer *prompt, struct error *error);
