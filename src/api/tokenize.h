/* /tokenize, /detokenize and /tokenizer_info. Each appends the JSON of its answer. */
#pragma once

#include "api/request/fields.h"

bool tokenize_answer(const struct api *api, const struct fields *fields, struct buffer *out,
                     struct error *error);

bool tokenize_answer_inverse(const struct api *api, const struct fields *fields, struct buffer *out,
                             struct error *error);

/* The tokenizer's settings, with the special tokens and the chat template that are in force. */
void tokenize_write_info(const struct api *api, struct buffer *out);
