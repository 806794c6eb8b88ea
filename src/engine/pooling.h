/* Sequences that are read for their hidden states, and from which nothing is drawn. */
#pragma once

#include "engine/sequence.h"

/* For input `index` of a valid request. The plan must outlive the sequence. */
struct sequence *pooling_create(const struct engine_request *request, uint64_t id, int index,
                                const struct plan *plan);

/* Appends the chunk's tokens to the step, and its outputs if it has any. */
void pooling_add_tokens(const struct sequence *sequence, struct step *step,
                        const struct step_chunk *chunk);

/* As sequence_accept, with a row of `vectors` for each of the step's outputs. */
enum finish_reason pooling_accept(struct sequence *sequence, const struct step_chunk *chunk,
                                  const float *vectors);
