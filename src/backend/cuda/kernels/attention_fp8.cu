/* Attention over an FP8 cache, in bfloat16: the keys' scales go on the scores, and the values' on
 * the weights. */
#include "backend/cuda/kernels/attention_tensor.cuh"

ATTENTION_KERNELS(fp8, DTYPE_BF16, true)
