/* Turns one choice's tokens into its progress as they are drawn, and finds its stop strings. */
#pragma once

#include "api/answer/progress.h"
#include "api/request/task.h"

struct transcriber {
    const struct task *task;
    struct detokenizer *detokenizer; /* NULL without a tokenizer */
    struct stop_filter stop_filter;
    struct buffer piece;
    int token_count;
};

/* The tokenizer may be NULL. */
struct transcriber transcriber_create(const struct tokenizer *tokenizer, const struct task *task,
                                      const struct prompt *prompt);
void transcriber_free(struct transcriber *transcriber);

/* Adds the token of an EVENT_OUTPUT_TOKEN, and sets `finish` if the answer ends with it. */
void transcriber_add(struct transcriber *transcriber, const struct engine_event *event,
                     struct progress *progress);
