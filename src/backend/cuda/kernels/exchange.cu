/* Moves ranks' shares of rows. */
#include "backend/cuda/kernels/exchange.h"

#include "backend/cuda/kernels/common.cuh"

/* Blocks: [rows][columns / threads][shares]. Where shares overlap, they hold the same numbers. */
KERNEL(exchange_copy, exchange_args, EXCHANGE_THREADS, 1)
{
    grid_follow();
    const exchange_share share = args.shares[blockIdx.z];
    const float *row = args.from + blockIdx.z * args.spacing + blockIdx.x * args.stride;
    const int column = blockIdx.y * EXCHANGE_THREADS + threadIdx.x;
    if (column < share.count)
        view_set(args.to, blockIdx.x, share.first + column, row[column]);
}
