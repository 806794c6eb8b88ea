/* The products of 16-bit weights. */
#include "backend/cuda/kernels/product.cuh"

PRODUCTS(none_bfloat16, CODING_NONE, DTYPE_BF16)
PRODUCTS(none_float16, CODING_NONE, DTYPE_F16)

#if HOPPER
/* Never launched: the host asks whether it is there. */
KERNEL(only_on_hopper, int, WARP, 1)
{
    grid_follow();
}
#endif
