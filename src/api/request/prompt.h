/* A request's prompts as token ids, in whichever form they came: text, ids or messages. */
#pragma once

#include "api/request/fields.h"
#include "text/reply/style.h"

/* Starts as `{0}`. */
struct prompt {
    int_array ids;
    struct buffer echo;       /* what `echo` puts before the answer; offline, a rendered chat */
    struct reply_style style; /* of the answer; plain, but for a chat's */

    /* All NULL for text alone. */
    struct media_job *media;
    const struct media_layout *layout;
    json_t *source; /* the fields that make the prompt, if a prefill server is to be asked */

    /* For the task to settle. */
    int max_tokens;
    uint64_t seed;
};

void prompt_free(struct prompt *prompt);

/* The name of the field that holds the prompts. */
const char *prompt_field(const struct fields *fields);

/* At least 1. */
size_t prompt_count(const struct fields *fields);

/* Encodes one of the request's prompts, and truncates it as asked. It may come out empty. */
bool prompt_read(struct prompt *prompt, const struct api *api, const struct fields *fields,
                 size_t index, struct error *error);

/* Appends the ids of a JSON list, each of which must be in [0, limit). */
bool prompt_read_ids(const json_t *list, const char *field, int limit, int_array *ids,
                     struct error *error);

/* Appends the text of `ids`, special tokens included. */
void prompt_decode(const struct tokenizer *tokenizer, const int_array *ids, struct buffer *text);
