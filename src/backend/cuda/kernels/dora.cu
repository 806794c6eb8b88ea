/* DoRA scales each output by its magnitude over the length of its adapted weights. The lengths are
 * found once, as an adapter is loaded. */
#include "backend/cuda/kernels/adapter.cuh"

DEVICE double squares_of_column(const dora_args &args, int column)
{
    const gpu_delta &delta = args.delta;
    const int replaced = find_replaced(delta, column);
    const int place = matrix_place(args.matrix, args.part, column);
    double squares = 0;
    for (int at = threadIdx.x % WARP; at < args.matrix.inputs; at += WARP) {
        float sum = 0;
        for (int i = 0; i < delta.down.count; i++)
            sum = fmaf(weight_get(delta.down, i, at), weight_get(delta.up, column, i), sum);
        const float base = replaced >= 0 ? weight_get(delta.replaced, replaced, at)
                                         : matrix_get(args.matrix, args.member, place, at);
        const double weight = fmaf(delta.scale, sum, base);
        squares += weight * weight;
    }
    return warp_sum(squares);
}

/* A table's outputs are the places in its rows. */
DEVICE double squares_of_place(const dora_args &args, int at, int column)
{
    double squares = 0;
    for (int index = threadIdx.x % WARP; index < args.delta.columns; index += WARP) {
        const float base =
            index < args.matrix.columns[0] ? matrix_get(args.matrix, 0, index, at) : 0;
        const double entry = adapt_entry(args.delta, index, column, base);
        squares += entry * entry;
    }
    return warp_sum(squares);
}

KERNEL(dora_normalize, dora_args, DORA_THREADS, 1)
{
    grid_follow();
    const int at = (blockIdx.x * DORA_THREADS + threadIdx.x) / WARP;
    if (at >= args.outputs)
        return;
    const int output = args.is_table && args.matrix.order ? args.matrix.order[at] : at;
    const double squares =
        args.is_table ? squares_of_place(args, at, output) : squares_of_column(args, output);

    /* Weights that are all zero, as a padded vocabulary has, give zero whatever their gain. */
    float *gain = args.delta.gain + output;
    if (threadIdx.x % WARP == 0)
        *gain = squares > 0 ? (float)(*gain / sqrt(squares)) : 0;
}
