/* Writes the answers of /v1/embeddings, /pooling, /classify, /score and /rerank. */
#pragma once

#include "api/vector/task.h"

/* Appends how the body begins. `id` ends the answer's own; an empty one is random. */
void vector_answer_begin(const struct api *api, enum endpoint endpoint, struct str id,
                         struct buffer *out);

/* Appends the rest. It finishes the engine's `values` in place. */
void vector_answer_end(const struct vector_task *task, float *values, struct buffer *out);

/* About how many bytes that takes. */
size_t vector_answer_size(const struct vector_task *task);
