/* Writes logprobs: in the shape of chat, in that of completions, and as `prompt_logprobs`,
 * which is also that of offline answers. */
#pragma once

#include "api/answer/progress.h"
#include "api/request/task.h"

enum {
    MAX_UNFINISHED_SIZE = 64
};

/* How far one choice has been written. Starts as `{0}`. */
struct logprobs_cursor {
    bool started;
    int64_t text_offset; /* the characters in its tokens so far */

    /* The bytes of the last tokens, while those end inside a character. */
    char unfinished[MAX_UNFINISHED_SIZE];
    size_t unfinished_size;
};

/* Lasts as long as one answer. Zero the members after `task`. */
struct logprobs_writer {
    const struct tokenizer *tokenizer; /* may be NULL */
    const struct task *task;
    struct logprobs_cursor at;
    struct buffer bytes, text, name; /* scratch */
};

/* Appends the member "logprobs" for the next part of a choice; null if none were asked for. */
void logprobs_write(struct logprobs_writer *writer, struct logprobs_cursor *cursor,
                    const struct progress *progress, struct buffer *out);

/* Appends the member "prompt_logprobs", likewise. */
void logprobs_write_prompt(struct logprobs_writer *writer, const struct prompt *prompt,
                           const struct scores *prompt_scores, struct buffer *out);

void logprobs_writer_free(struct logprobs_writer *writer);
