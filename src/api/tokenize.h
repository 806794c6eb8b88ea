/* /tokenize and /detokenize. Each appends the JSON of its answer. */
#pragma once

#include "api/fields.h"

bool tokenize_answer(const struct api *api, const struct fields *fields, struct buffer *out,
                     struct error *error);

bool tokenize_answer_inverse(const struct api *api, const struct fields *fields, struct buffer *out,
                             struct error *error);
