/* The products of int4 weights. */
#include "backend/cuda/kernels/product.cuh"

PRODUCTS(int4_bfloat16, CODING_INT4, DTYPE_BF16)
PRODUCTS(int4_float16, CODING_INT4, DTYPE_F16)
