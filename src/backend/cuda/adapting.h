/* The adapters' share of a step. An op that they change leaves its product bare. Then each
 * adapter's rows are gathered and shrunk by its A, and one more kernel adds B's share and ends the
 * sums. Without room for adapters in the limits, these calls do nothing special. */
#pragma once

#include "backend/cuda/kernels/adapter.h"
#include "backend/cuda/state.h"

/* Takes scratch memory. It is called several times, and last with the real region. */
void cuda_adapting_lay_out(struct cuda *cuda, struct region *region);

/* For a step that adapts. Launches are sized for all the adapters that have run so far, and leave
 * out the ops that none of them changes. Returns whether that has made graphs stale. */
bool cuda_adapting_begin(struct cuda *cuda, const struct backend_adapter *const *adapters);

/* For the rows of a value, in an op or, if that is NULL, in the head. Only the head's has seats
 * even if no adapter changes it. */
struct seating cuda_adapting_seating(const struct cuda *cuda, const struct op *op, int value);

/* The most logits that a row may have on this rank. */
int cuda_adapting_head_columns(const struct cuda *cuda);

/* As cuda_linear_multiply, with what the rows' adapters change. The head's output must have room
 * for those columns, and for whole panels. */
void cuda_adapting_multiply(struct cuda *cuda, const struct cuda_product *product,
                            struct seating seating);

void cuda_adapting_free(struct cuda *cuda);
