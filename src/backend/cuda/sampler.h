/* Turns rows of logits on the device into tokens and their logprobs, as cpu/sampler.h does. */
#pragma once

#include "backend/cuda/gpu.h"
#include "backend/cuda/kernels/sampler.h"

/* Only queues the work. Each result must be zero but for its `top`. The last output of a chunk also
 * sets its slot's `last_drawn`. */
void cuda_sampler_run(struct gpu *gpu, const struct sampler_args *args);
