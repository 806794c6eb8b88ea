/* A request for generation with everything settled: the prompts are ids that fit the context, and
 * every default has been applied. It no longer refers to the request's body. */
#pragma once

#include "api/request/prompt.h"
#include "api/request/rules.h"
#include "api/transfer/params.h"

/* About how many bytes of an answer each takes. */
enum {
    TOKEN_SIZE = 8,
    LOGPROB_SIZE = 80,
};

struct task {
    /* Choice i is sample i % samples of prompt i / samples. */
    ARRAY(struct prompt) prompts;
    int samples;

    struct sampling sampling; /* but for the seed, which is the prompt's */
    struct rules rules;
    int64_t priority;
    struct buffer cache_salt;
    struct transfer_params transfer;
    double arrived; /* clock_seconds */

    /* How many top logprobs each token reports, or NO_LOGPROBS. */
    int logprobs, prompt_logprobs;

    bool is_chat, is_offline, stream, echo;
    struct buffer role; /* of a chat's answer */
    bool include_usage, continuous_usage;
    bool skip_special_tokens, include_stop;
    int_array markers; /* tokens that are never skipped, since the reply's parser needs them */
    bool include_reasoning, has_named_tool;
    bool return_token_ids, return_tokens_as_token_ids;
};

/* Renders and tokenizes, so it takes time. Call task_free afterwards, even on failure. */
bool task_prepare(struct task *task, const struct api *api, const struct fields *fields,
                  struct error *error);

void task_free(struct task *task);

static inline int task_choices(const struct task *task)
{
    return (int)task->prompts.count * task->samples;
}

static inline const struct prompt *task_prompt(const struct task *task, int choice)
{
    return &task->prompts.items[choice / task->samples];
}

/* How many top logprobs the prompt's tokens need, be it for `prompt_logprobs` or for an echo. */
int task_prompt_scores(const struct task *task);

/* About how many bytes a choice holds about its prompt. */
size_t task_prompt_size(const struct task *task, const struct prompt *prompt);
