/* The products of fp8 weights. */
#include "backend/cuda/kernels/product.cuh"

PRODUCTS(fp8_bfloat16, CODING_FP8, DTYPE_BF16)
PRODUCTS(fp8_float16, CODING_FP8, DTYPE_F16)
