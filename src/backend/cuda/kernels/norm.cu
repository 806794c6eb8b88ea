/* Norms. A team of threads holds a run of columns in its registers: a block, or for a short run a
 * warp. Its size, and so the order of its sums, follows from the run's length alone. */
#include "backend/cuda/kernels/adapter.cuh"
#include "backend/cuda/kernels/rows.h"

/* A thread's columns. Those past the run are zero. */
struct held {
    float at[NORM_FOURS][4];
};

DEVICE bool by_warps(int size)
{
    return size <= WARP_NORM;
}

DEVICE int column_of(int four, int size)
{
    return by_warps(size) ? 4 * (four * WARP + threadIdx.x % WARP)
                          : 4 * (four * blockDim.x + threadIdx.x);
}

DEVICE int run_start(int size)
{
    return size * (by_warps(size) ? (blockIdx.y * blockDim.x + threadIdx.x) / WARP : blockIdx.y);
}

DEVICE float team_mean(float x, int size)
{
    return (by_warps(size) ? warp_sum(x) : block_sum(x, (float *)shared_memory())) / (float)size;
}

template <bool IN_FOURS> DEVICE held load(const float *run, int size)
{
    held x = {};
    UNROLL
    for (int i = 0; i < NORM_FOURS; i++) {
        const int column = column_of(i, size);
        if (IN_FOURS && column < size) {
            const float4 four = *(const float4 *)(run + column);
            x.at[i][0] = four.x, x.at[i][1] = four.y, x.at[i][2] = four.z, x.at[i][3] = four.w;
        }
        UNROLL
        for (int j = 0; j < 4; j++) {
            if (!IN_FOURS && column + j < size)
                x.at[i][j] = run[column + j];
        }
    }
    return x;
}

template <bool IN_FOURS> DEVICE void store(const view &to, const held &x, int size)
{
    const int row = blockIdx.x, first = run_start(size);
    UNROLL
    for (int i = 0; i < NORM_FOURS; i++) {
        const int column = column_of(i, size);
        if (IN_FOURS && column < size)
            view_set4(to, row, first + column,
                      make_float4(x.at[i][0], x.at[i][1], x.at[i][2], x.at[i][3]));
        UNROLL
        for (int j = 0; j < 4; j++) {
            if (!IN_FOURS && column + j < size)
                view_set(to, row, first + column + j, x.at[i][j]);
        }
    }
}

#define EACH_HELD(i, j)                                                                            \
    UNROLL                                                                                         \
    for (int i = 0; i < NORM_FOURS; i++)                                                           \
        UNROLL                                                                                     \
    for (int j = 0; j < 4; j++)

template <bool IN_FOURS> DEVICE void normalize(const norm_args &args)
{
    const int row = blockIdx.x, size = args.size, first = run_start(size);
    grid_release();
    const held gain = load<IN_FOURS>(gain_for(deltas_of(args.seating, row), args.gain), size);
    grid_wait();
    if (first >= args.out.width)
        return;

    held x = load<IN_FOURS>(view_row(args.x, row) + first, size);
    if (args.y.data) {
        const held y = load<IN_FOURS>(view_row(args.y, row) + first, size);
        EACH_HELD (i, j) {
            x.at[i][j] += y.at[i][j] * args.factor;
        }
        store<IN_FOURS>(args.sum, x, size);
    }

    if (args.centered) {
        float sum = 0;
        EACH_HELD (i, j) {
            sum += x.at[i][j];
        }
        const float mean = team_mean(sum, size);
        EACH_HELD (i, j) {
            x.at[i][j] = column_of(i, size) + j < size ? x.at[i][j] - mean : 0;
        }
    }

    float squares = 0;
    EACH_HELD (i, j) {
        squares = fmaf(x.at[i][j], x.at[i][j], squares);
    }
    const float scale = 1 / sqrtf(team_mean(squares, size) + args.eps);
    EACH_HELD (i, j) {
        x.at[i][j] = x.at[i][j] * scale * gain.at[i][j];
    }
    if (args.bias) {
        const held bias = load<IN_FOURS>(bias_for(deltas_of(args.seating, row), args.bias), size);
        EACH_HELD (i, j) {
            x.at[i][j] += bias.at[i][j];
        }
    }
    store<IN_FOURS>(args.out, x, size);
}

KERNEL(norm_rows, norm_args, NORM_THREADS, 1)
{
    normalize<true>(args);
}

/* For a size that 4 does not divide. */
KERNEL(norm_ragged_rows, norm_args, RAGGED_NORM_THREADS, 1)
{
    normalize<false>(args);
}

/* The floor is that of torch's `normalize`. */
KERNEL(norm_unit_length, norm_args, ROW_THREADS, 1)
{
    grid_follow();
    const float *x = view_row(args.x, blockIdx.x);
    double squares = 0;
    for (int i = threadIdx.x; i < args.x.width; i += ROW_THREADS)
        squares += (double)x[i] * x[i];
    const double inverse = 1 / fmax(sqrt(block_sum(squares, (double *)shared_memory())), 1e-12);
    for (int i = threadIdx.x; i < args.x.width; i += ROW_THREADS)
        view_row(args.out, blockIdx.x)[i] = (float)(x[i] * inverse);
}
