/* The ops that move values between the GPUs of ranks. Without peers, the calls that set up and free
 * do nothing. */
#pragma once

#include "backend/cuda/state.h"

/* Whatever can fail on one rank alone fails here, before any waits for another. */
bool cuda_exchange_create(struct cuda *cuda, struct error *error);

/* Waits for all ranks, so it comes first in loading. */
bool cuda_exchange_connect(struct cuda *cuda, struct error *error);

/* Takes scratch memory. It is called several times, and last with the real region. */
void cuda_exchange_lay_out(struct cuda *cuda, struct region *region);

void cuda_exchange_op(struct cuda *cuda, const struct op *op);

/* Adds what the running step's ops receive to the peers' traffic, whether or not a graph runs them.
 */
void cuda_exchange_count(const struct cuda *cuda);

/* Each row starts with this rank's logits, and then gets those of the whole vocabulary. */
void cuda_exchange_logits(struct cuda *cuda, struct view logits);

/* After the graphs. */
void cuda_exchange_free(struct cuda *cuda);
