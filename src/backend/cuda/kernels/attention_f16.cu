/* Attention over keys and values in float16. */
#include "backend/cuda/kernels/attention_tensor.cuh"

ATTENTION_KERNELS(f16, DTYPE_F16, false)
