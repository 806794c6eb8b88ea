/* Random sequences, and what attention should make of them, by loops in float64. */
#pragma once

#include "attention_rig.h"

struct sequence {
    int tokens;
    int widths[RIG_OUT + 1];
    float *rows[RIG_OUT]; /* of each input: [tokens][width] */
    int *windows;         /* of each token */
};

/* Tokens differ in size, and so in scale. No value is larger than 2. */
struct sequence sequence_draw(const struct rig_model *model, int tokens, uint64_t seed);
void sequence_free(struct sequence *sequence);

static inline float *sequence_row(const struct sequence *sequence, int value, int token)
{
    return sequence->rows[value] + (size_t)token * sequence->widths[value];
}

/* Does the rotary ops, as the CPU does. */
void sequence_turn(struct sequence *sequence, const struct rig_model *model);

/* Turns and rounds the sequence. Returns the largest error in every `stride`th row of an answer,
 * counted back from the last; NaN counts as infinite. */
double sequence_largest_error(struct sequence *sequence, const struct rig_model *model,
                              const float *answer, int stride);
