/* A task while the engine runs it. Tokens and their text collect here until the owner takes them,
 * so a slow owner never holds up the engine. One thread at a time may act as the owner. */
#pragma once

#include "api/task.h"

/* How the owner hears that there is something to take. It is called on the engine's thread, so it
 * must do no more than signal. */
struct waker {
    void (*wake)(void *context);
    void *context;
};

/* What has been generated since the last take. Starts as `{0}`. */
struct progress {
    struct buffer text; /* whole UTF-8, without any stop string or stop token */
    int_array tokens;
    /* With logprobs, one for each of `tokens`. An echo's first progress has before these one for
     * each token of the prompt but the first. */
    ARRAY(struct scored_token) scores;
    int cached_tokens;

    enum finish_reason finish;     /* FINISH_NONE until the last progress */
    const struct str *stop_string; /* if one ended the answer; the generation owns it */
    bool has_stop_token;           /* the last token ended it, and is not the primary EOS */
};

void progress_free(struct progress *progress);

struct generation;

/* Hands the task to the engine. The waker may be called before this returns: for every token if
 * the task streams, and otherwise once, at the end. */
struct generation *generation_start(const struct api *api, const struct task *task,
                                    struct waker waker, struct error *error);

/* Replaces `progress` with the news, and reuses its memory. False if there is none; a task that
 * does not stream has news only once. */
bool generation_take(struct generation *generation, struct progress *progress);

/* Whether there is news, and how many tokens and logprobs it holds so far. */
bool generation_peek(struct generation *generation, size_t *entries);

/* Cancels the generation if it is still going. The waker is not called after this returns. */
void generation_free(struct generation *generation);
