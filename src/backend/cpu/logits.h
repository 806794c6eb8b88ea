/* Questions about one row of logits. The row is cut into blocks whose maxima are known, so most
 * questions read only a few of them. NaN is passed over. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/sampling.h"
#include "base/memory.h"

enum {
    LOGITS_BLOCK = 256,
    LOGITS_WORK_ROWS = 2,
};

struct logits {
    float *values; /* with room to pad them to a multiple of CELL */
    int count;
    const struct kernels *kernels;
    float *maxima; /* room for one of each block */
    float *work;   /* room for LOGITS_WORK_ROWS padded rows */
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

int logits_count_above(const struct logits *logits, float value);

/* Leaves exp((logit - maximum) / temperature) in `work` for the logits from `lowest` up, and
 * returns the sum over all blocks that hold any of those. */
double logits_weigh(const struct logits *logits, float temperature, float lowest);

/* The sum of those weights for the logits from `lowest` up. It never falls as `lowest` does. */
double logits_mass(const struct logits *logits, float lowest);
