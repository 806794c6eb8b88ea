/* What lies between the head's product and the sampler. */
#include "backend/cuda/kernels/head.h"

#include "backend/cuda/kernels/adapter.cuh"

/* Unit rows scale their logits, since weights that were scaled would have to be rounded again. The
 * floor is that of torch's `normalize`. A warp takes a token. */
KERNEL(head_measure, head_measure_args, HEAD_THREADS, 1)
{
    grid_follow();
    const int token = (blockIdx.x * HEAD_THREADS + threadIdx.x) / WARP;
    if (token >= args.matrix.columns[0])
        return;
    double squares = 0;
    for (int at = threadIdx.x % WARP; at < args.matrix.inputs; at += WARP) {
        const double weight = matrix_get(args.matrix, 0, token, at);
        squares += weight * weight;
    }
    squares = warp_sum(squares);
    if (threadIdx.x % WARP == 0)
        args.gains[token] = (float)(1 / fmax(sqrt(squares), 1e-12));
}

/* Blocks: [tokens / threads][rows]. */
KERNEL(head_finish, head_finish_args, HEAD_THREADS, 1)
{
    grid_follow();
    const int token = blockIdx.x * HEAD_THREADS + threadIdx.x;
    const gpu_deltas *deltas = deltas_of(args.seating, blockIdx.y);
    if (token >= (deltas ? deltas->parts[0].columns : args.columns))
        return;
    const float *gains = gain_for(deltas, args.gains);
    float *logit = view_row(args.logits, blockIdx.y) + token;
    const float scaled = (gains ? *logit * gains[token] : *logit) * args.scale;
    *logit = args.cap > 0 ? tanhf(scaled * (1 / args.cap)) * args.cap : scaled;
}
