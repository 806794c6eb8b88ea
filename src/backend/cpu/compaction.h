/* Makes the panels of a bfloat16 matrix lean, in place. No weight changes. */
#pragma once

#include "backend/cpu/state.h"

/* Whether that pays: only decoding is bound by memory. */
static inline bool compaction_suits(const struct plan *plan, const struct matrix *matrix)
{
    return plan_whole(plan)->head.matrix && matrix->format.dtype == DTYPE_BF16 &&
           !matrix->format.coding && !matrix->in_rows && matrix->chunks <= MAX_LEAN_CHUNKS;
}

/* `starts` has room for a number more than there are panels. */
void compaction_run(const struct cpu *cpu, struct matrix *matrix, size_t *starts);
