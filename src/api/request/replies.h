/* Which formats a chat's reply is read by: those of its template, unless flags name others. */
#pragma once

#include "api/request/fields.h"
#include "text/reply/style.h"

/* Fails for a parser's name that is unknown. */
bool replies_check_names(const struct api_settings *settings, struct error *error);

/* Sets the formats by the template's source. */
void replies_find_formats(struct reply_style *style, const struct api_settings *settings,
                          struct str template);

/* Fails if calls are expected, and have no format. */
bool replies_check_format(const struct reply_style *style, struct error *error);

/* Sets where the prompt leaves the thought. `continued` is the text of the message that the model
 * is to go on with, and otherwise empty. */
void replies_find_thought(struct reply_style *style, struct str prompt, struct str continued);

/* Appends the ids of the style's markers, whose text its parser needs even if they are special. */
void replies_list_markers(const struct reply_style *style, const struct tokenizer *tokenizer,
                          int_array *ids);
