/* The product in float32, over weights of any format, and the packing of a product's input. */
#include "backend/cuda/kernels/product_ending.cuh"

/* An output is one chain of fused multiply-adds. A thread has eight of one row. */
DEVICE void multiply_tile(const product_args &args, member own, int first_row, int first_place)
{
    const gpu_matrix &m = args.matrix;
    float *inputs = (float *)shared_memory(), *weights = inputs + FLOAT_TILE_ROWS * FLOAT_STRIDE;
    const int first_input = args.by_heads ? own.index * m.slabs * SLAB : 0;
    const int row = threadIdx.x / (2 * FLOAT_TILE_PANELS);
    const int place = threadIdx.x / 2 % FLOAT_TILE_PANELS * PANEL_COLUMNS + threadIdx.x % 2 * 4;
    const int rows = min(own.end_row - first_row, (int)FLOAT_TILE_ROWS);
    const int places = min(m.panels * PANEL_COLUMNS - first_place, FLOAT_TILE_PANELS * 16);
    const bool has_work = row < rows && place < places;

    float sums[8] = {};
    for (int done = 0; done < m.inputs; done += SLAB) {
        const int count = min(m.inputs - done, (int)SLAB), input = threadIdx.x % SLAB;
        __syncthreads();
        for (int i = threadIdx.x / SLAB; input < count && i < rows; i += FLOAT_THREADS / SLAB)
            inputs[i * FLOAT_STRIDE + input] =
                view_row(args.input, first_row + i)[first_input + done + input];
        for (int i = threadIdx.x / SLAB; input < count && i < places; i += FLOAT_THREADS / SLAB)
            weights[i * FLOAT_STRIDE + input] =
                matrix_get(m, own.index, first_place + i, done + input);
        __syncthreads();

        for (int k = 0; has_work && k < count; k++) {
            UNROLL
            for (int i = 0; i < 8; i++)
                sums[i] = fmaf(inputs[row * FLOAT_STRIDE + k],
                               weights[(place + i / 4 * 8 + i % 4) * FLOAT_STRIDE + k], sums[i]);
        }
    }
    if (has_work)
        end_sums(args, {own.index, first_row + row, first_place + place,
                        make_float4(sums[0], sums[1], sums[2], sums[3]),
                        make_float4(sums[4], sums[5], sums[6], sums[7])});
}

/* Blocks are [tiles of panels][members][some that share the rows]. */
KERNEL(product_float32, product_args, FLOAT_THREADS, 2)
{
    grid_follow();
    const member own = find_member(args);
    for (int row = own.first_row + blockIdx.z * FLOAT_TILE_ROWS; row < own.end_row;
         row += gridDim.z * FLOAT_TILE_ROWS)
        multiply_tile(args, own, row, blockIdx.x * FLOAT_TILE_PANELS * PANEL_COLUMNS);
}

/* Blocks are [rows][runs of columns]. */
KERNEL(product_pack, pack_args, PACK_THREADS, 4)
{
    grid_follow();
    const int row = blockIdx.x, column = 4 * (blockIdx.y * PACK_THREADS + threadIdx.x);
    if (column >= args.to.width)
        return;
    const int head = column / args.padded, first = column % args.padded;
    const float *from = view_row(args.from, row) + head * args.inputs;
    const int32_t *order = args.order;
    if (order)
        order += (size_t)(args.experts ? args.experts[row] : head) * args.inputs;

    float x[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        x[i] = first + i < args.inputs ? from[order ? order[first + i] : first + i] : 0;
    view_set4(args.to, row, column, make_float4(x[0], x[1], x[2], x[3]));
}
