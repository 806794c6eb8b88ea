/* Runs the head, and samples on the device. None of this is ever in a graph. */
#pragma once

#include "backend/cuda/state.h"

/* Takes scratch memory. It is called several times, and last with the real region. */
void cuda_head_lay_out(struct cuda *cuda, struct region *region);

/* Once the weights are loaded. */
bool cuda_head_load(struct cuda *cuda, struct error *error);

/* On the device: the gain of each logit, if the head has unit rows. Any thread may call. */
const float *cuda_head_gains(const struct cuda *cuda);

/* Queues the work for the running step's outputs, which also sets `last_drawn`. */
void cuda_head_sample(struct cuda *cuda, struct scored_token *results);

/* Once that flight is done, fills the results that it was given. */
void cuda_head_collect(struct cuda *cuda, int flight);
void cuda_head_free(struct cuda *cuda);
