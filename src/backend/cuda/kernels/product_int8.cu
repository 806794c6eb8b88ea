/* The products of int8 weights. */
#include "backend/cuda/kernels/product.cuh"

PRODUCTS(int8_bfloat16, CODING_INT8, DTYPE_BF16)
PRODUCTS(int8_float16, CODING_INT8, DTYPE_F16)
