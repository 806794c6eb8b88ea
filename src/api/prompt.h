/* A request's prompt as token ids, in whichever form it came: text, ids or messages. */
#pragma once

#include "api/fields.h"

/* The name of the field that holds the prompt. */
const char *prompt_field(const struct fields *fields);

/* Appends the prompt's ids, which may be none. */
bool prompt_encode(const struct api *api, const struct fields *fields, int_array *ids,
                   struct error *error);

/* Appends the text of an encoded `prompt` field, for echoing it: as it was sent, if it was text. */
void prompt_echo(const struct api *api, const struct fields *fields, const int_array *ids,
                 struct buffer *text);

/* Appends the ids of a JSON list, each of which must be in [0, limit). */
bool prompt_read_ids(const json_t *list, const char *field, int limit, int_array *ids,
                     struct error *error);

/* Appends the text of `ids`, special tokens included. */
void prompt_decode(const struct tokenizer *tokenizer, const int_array *ids, struct buffer *text);
