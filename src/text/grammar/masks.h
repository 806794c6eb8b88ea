/* The tokens that may follow a stack. */
#pragma once

#include "text/grammar/stacks.h"

/* Fills `mask`, and keeps a copy with the stack if it was dear. False if the stacks' allowance runs
 * out. Whether it does depends on no earlier call, so long as each begins with the same. */
bool masks_make(struct stacks *stacks, const struct lexicon *lexicon, stack from, uint32_t *mask);
