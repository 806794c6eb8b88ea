/* Chooses how a product is spread over the GPU. No choice changes a bit. */
#pragma once

#include "backend/cuda/kernels/product.h"
#include "backend/cuda/state.h"

struct spread {
    int warp_panels, warp_rows; /* name the kernel */
    struct tiling tiling;
    int most_blocks; /* which then take turns at the tiles; 0 for a block each */
};

/* `rows` are those that each of `members` matrices is likely to have. */
struct spread tiling_choose(const struct gpu_facts *gpu, const struct gpu_matrix *matrix, int rows,
                            int members);

size_t tiling_shared_bytes(struct spread spread, const struct gpu_matrix *matrix);

/* linear.c. As cuda_linear_multiply, for 16-bit inputs, in a way that the caller chose. */
void cuda_linear_multiply_as(struct gpu *gpu, const struct cuda_product *product,
                             const struct gpu_dispatch *dispatch, struct spread spread);
