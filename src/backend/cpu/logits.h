/* Questions about one row of logits. The row is cut into blocks whose maxima are known, so most
 * questions read only a few of them. NaN is passed over. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/sampling.h"
#include "base/memory.h"

enum {
    LOGITS_BLOCK = 256
};

struct logits {
    float *values; /* with room to pad them to a multiple of CELL */
    int count;
    const struct kernels *kernels;
    float *maxima; /* room for one of each block */
    float maximum;
};

static inline int logits_blocks(const struct logits *logits)
{
    return DIVIDE_UP(logits->count, LOGITS_BLOCK);
}

/* One past a block's last token. */
static inline int logits_block_end(const struct logits *logits, int block)
{
    return MIN_OF((block + 1) * LOGITS_BLOCK, logits->count);
}

/* Finds the maxima, which the calls below need. Call it again when the values change. */
void logits_survey(struct logits *logits);

/* The first of the most likely tokens. */
int logits_favorite(const struct logits *logits);

/* Finds up to `wanted` of the largest, and returns how many. Of equal ones, the lower id wins. The
 * smallest comes first, and the others in no order until logits_sort_top puts the largest first. */
int logits_top(const struct logits *logits, int wanted, struct token_value *top);
void logits_sort_top(struct token_value *top, int count);

/* The first token from `token` on whose logit is at least `lowest`, or else the block's end. */
int logits_next(const struct logits *logits, int block, int token, float lowest);

int logits_count_above(const struct logits *logits, float value);

/* Sums of exp((logit - maximum) / temperature). */
struct masses {
    double from_lowest, from_higher;
};

struct masses logits_masses(const struct logits *logits, float temperature, float lowest,
                            float higher);
