/* Writes the text of a chat's choices as `reasoning`, `content` and `tool_calls`. */
#pragma once

#include "api/answer/progress.h"
#include "api/request/task.h"

struct reply_writer;

/* NULL if the task's replies are plain text. The task must outlive it. */
struct reply_writer *reply_writer_create(const struct task *task);
void reply_writer_free(struct reply_writer *writer);

/* Appends those members of a message or a delta. `echo` goes before the content. True if the choice
 * ends here, and by calls that the model has chosen and completed. */
bool reply_writer_write(struct reply_writer *writer, const struct progress *progress,
                        struct str echo, struct buffer *out);
