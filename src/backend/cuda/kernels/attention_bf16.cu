/* Attention over keys and values in bfloat16. */
#include "backend/cuda/kernels/attention_tensor.cuh"

ATTENTION_KERNELS(bf16, DTYPE_BF16, false)
