/* A request for generation with everything settled: the prompt is ids that fit the context, and
 * every default has been applied. It no longer refers to the request's body. */
#pragma once

#include "api/fields.h"
#include "base/arena.h"

enum {
    MAX_STOP_STRINGS = 32,
    MAX_STOP_STRING_SIZE = 4096,
};

struct task {
    int_array prompt;
    int max_tokens;
    struct sampling sampling;
    bool ignore_eos;
    ARRAY(struct str) stops;
    struct arena stop_storage;

    bool is_chat, stream, include_usage;
    bool skip_special_tokens;
    bool echo;
    struct buffer echo_text;
    int logprobs; /* how many top logprobs each token reports, or NO_LOGPROBS */
    bool return_token_ids, return_tokens_as_token_ids;
};

/* Renders and tokenizes the prompt, so it takes time. Call task_free afterwards, even on failure.
 */
bool task_prepare(struct task *task, const struct api *api, const struct fields *fields,
                  struct error *error);

void task_free(struct task *task);
