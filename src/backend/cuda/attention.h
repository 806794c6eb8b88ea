/* Attention, and the rotary ops before it. */
#pragma once

#include "backend/cuda/cache.h"

/* Refuses, by name, an op of the plan that no kernel can run. */
bool cuda_attention_check(const struct cuda *cuda, struct error *error);

/* Takes scratch memory. It is called several times, and last with the real region. */
void cuda_attention_lay_out(struct cuda *cuda, struct region *region);

/* Then allocates the cache, and uploads the ops' tables. */
bool cuda_attention_load(struct cuda *cuda, struct error *error);
void cuda_attention_begin(struct cuda *cuda);

/* For OP_ROTARY and OP_ATTENTION. */
void cuda_attention_op(struct cuda *cuda, const struct op *op);
void cuda_attention_free(struct cuda *cuda);
