/* The fields of a request's body, checked for type and range against one table. */
#pragma once

#include <jansson.h>

#include "api/api.h"

/* Bits, so that a field can belong to several. */
enum endpoint {
    ENDPOINT_NONE = 0,
    ENDPOINT_CHAT = 1 << 0,
    ENDPOINT_COMPLETIONS = 1 << 1,
    ENDPOINT_TOKENIZE = 1 << 2,
    ENDPOINT_DETOKENIZE = 1 << 3,
};

enum {
    FIELD_UNSET = -1
};

/* A field that is absent or null has its default here. The JSON values belong to the body, and are
 * NULL if absent. */
struct fields {
    enum endpoint endpoint;
    json_t *model;

    json_t *prompt, *messages, *tokens;
    bool add_special_tokens, add_generation_prompt;

    double temperature, top_p;
    int64_t top_k;
    int64_t seed;                              /* or FIELD_UNSET */
    int64_t max_tokens, max_completion_tokens; /* or FIELD_UNSET */
    json_t *stop;
    bool ignore_eos;

    bool stream;
    json_t *stream_options;
    bool include_usage;
    bool echo, skip_special_tokens;
    bool chat_logprobs;
    int64_t top_logprobs; /* or FIELD_UNSET; completions call it `logprobs` */
    bool return_token_ids, return_tokens_as_token_ids, return_token_strs;
};

/* Unknown fields are ignored, as in vLLM. One that would change the answer and is not supported is
 * refused, unless its value changes nothing. */
bool fields_read(struct fields *fields, const struct api *api, enum endpoint endpoint,
                 const json_t *body, struct error *error);

static inline struct str fields_text(const json_t *string)
{
    return (struct str){json_string_value(string), json_string_length(string)};
}
