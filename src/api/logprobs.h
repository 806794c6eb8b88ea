/* Writes logprobs, in the shape of chat or in that of completions. */
#pragma once

#include "api/generation.h"

/* Lasts as long as one answer. Zero the members after `task`. */
struct logprobs_writer {
    const struct tokenizer *tokenizer; /* may be NULL */
    const struct task *task;
    bool started;
    int64_t text_offset;       /* the characters in the tokens written so far */
    struct buffer bytes, name; /* scratch */
};

/* Appends the member "logprobs" for the next part of the answer; null if none were asked for. */
void logprobs_write(struct logprobs_writer *writer, const struct progress *progress,
                    struct buffer *out);

void logprobs_writer_free(struct logprobs_writer *writer);
