/* Puts a checkpoint's weights into cells. A column's codes depend on that column alone. */
#include "backend/cuda/kernels/loading.h"

#include "backend/cuda/kernels/common.cuh"

struct own_column {
    int index; /* among those that came */
    int place;
};

DEVICE bool find_column(const loading_args &args, own_column &own)
{
    grid_follow();
    own.index = blockIdx.x * LOADING_WARPS + threadIdx.x / WARP;
    own.place = matrix_place(args.matrix, args.part, args.first + own.index);
    if (own.index < args.count && args.biases && threadIdx.x % WARP == 0)
        args.matrix.biases[(size_t)args.member * args.matrix.panels * PANEL_COLUMNS + own.place] =
            args.biases[own.index];
    return own.index < args.count;
}

DEVICE size_t source_index(const loading_args &args, own_column own, int input)
{
    return (size_t)own.index * args.column_stride + (size_t)input * args.input_stride;
}

/* Zero past the last input. */
DEVICE float weight_at(const loading_args &args, own_column own, int input)
{
    return input < args.matrix.inputs
               ? element_get(args.weights, args.type, source_index(args, own, input))
               : 0;
}

DEVICE char *cell_at(const loading_args &args, own_column own, int input)
{
    return matrix_cell(args.matrix, args.member, own.place / PANEL_COLUMNS, input / SLAB);
}

/* Cells start as zeros, and a word's codes come from several threads. */
DEVICE void put_code(const loading_args &args, own_column own, int input, uint32_t code)
{
    const enum coding coding = args.matrix.coding;
    const int bit = cell_index(coding, own.place % PANEL_COLUMNS, input % SLAB) *
                    (coding == CODING_INT4 ? 4 : 8);
    atomicOr((uint32_t *)cell_at(args, own, input) + bit / 32, code << bit % 32);
}

DEVICE void put_header(const loading_args &args, own_column own, int input, float scale, int zero)
{
    if (input % (SLAB / args.matrix.headers) == 0)
        *cell_header(args.matrix, cell_at(args, own, input), own.place % PANEL_COLUMNS,
                     input % SLAB) = make_header(args.matrix, scale, zero);
}

/* A scale near that one which a header holds exactly. */
DEVICE float held_scale(const gpu_matrix &m, float scale)
{
    const uint32_t one = m.coding == CODING_FP8 ? narrow_to_fp8(1) : 1;
    return decode(m, one,
                  make_header(m, fmaxf(scale, m.type == DTYPE_F16 ? 0x1p-24f : 0x1p-100f), 0));
}

KERNEL(loading_floats, loading_args, LOADING_WARPS *WARP, 1)
{
    own_column own;
    if (!find_column(args, own))
        return;
    for (int input = threadIdx.x % WARP; input < args.matrix.inputs; input += WARP)
        element_set(cell_at(args, own, input), args.matrix.type,
                    cell_index(CODING_NONE, own.place % PANEL_COLUMNS, input % SLAB),
                    weight_at(args, own, input));
}

KERNEL(loading_codes, loading_args, LOADING_WARPS *WARP, 1)
{
    own_column own;
    if (!find_column(args, own))
        return;
    for (int input = threadIdx.x % WARP; input < args.matrix.inputs; input += WARP) {
        const size_t group = (size_t)own.index * args.groups + input / args.group;
        put_code(args, own, input, ((const uint8_t *)args.weights)[source_index(args, own, input)]);
        put_header(args, own, input, args.scales[group],
                   args.matrix.coding == CODING_FP8 ? 0 : args.zeros[group]);
    }
}

DEVICE float largest_in_column(const loading_args &args, own_column own)
{
    float largest = 0;
    for (int input = threadIdx.x % WARP; input < args.matrix.inputs; input += WARP) {
        const float size = fabsf(weight_at(args, own, input));
        largest = fmaxf(largest, size);
        if (!(size <= 0x1p16f))
            atomicOr(args.is_refused, 1);
    }
    return warp_max(largest);
}

/* One scale for each output. */
KERNEL(loading_as_fp8, loading_args, LOADING_WARPS *WARP, 1)
{
    own_column own;
    if (!find_column(args, own))
        return;
    const float scale = held_scale(args.matrix, largest_in_column(args, own) / (float)FP8_LARGEST);
    for (int input = threadIdx.x % WARP; input < args.matrix.inputs; input += WARP) {
        put_code(args, own, input, narrow_to_fp8(weight_at(args, own, input) / scale));
        put_header(args, own, input, scale, 0);
    }
}

struct grid {
    float scale, zero, highest;
};

DEVICE float code_of(float weight, grid g)
{
    return fminf(fmaxf(rintf(weight / g.scale) + g.zero, 0), g.highest);
}

/* Tries the two zero points nearest to the one that centres the weights, each with some scales
 * around the one that just covers them. */
DEVICE grid choose_grid(const gpu_matrix &m, const float (&weights)[SCALED_INPUTS])
{
    const float highest = m.coding == CODING_INT4 ? 15 : 255;
    float low = -0x1p-60f, high = 0x1p-60f, least = INFINITY;
    UNROLL
    for (int i = 0; i < SCALED_INPUTS; i++) {
        low = fminf(low, weights[i]);
        high = fmaxf(high, weights[i]);
    }

    const int scales = 7;
    grid best = {1, 0, highest};
    NO_UNROLL
    for (int trial = 0; trial < 2 * scales; trial++) {
        const float zero = fminf(floorf(highest * (low / (low - high))) + trial / scales, highest);
        const float covering = fmaxf(high / (highest + 0.5f - zero), -low / (0.5f + zero));
        const float factor = 1 + (trial % scales - 2.5f) * 0.45f / highest;
        const grid g = {held_scale(m, covering * factor), zero, highest};
        float error = 0;
        UNROLL
        for (int i = 0; i < SCALED_INPUTS; i++) {
            const float miss = (code_of(weights[i], g) - zero) * g.scale - weights[i];
            error = fmaf(miss, miss, error);
        }
        best = error < least ? g : best;
        least = fminf(error, least);
    }
    return best;
}

KERNEL(loading_as_integers, loading_args, LOADING_WARPS *WARP, 1)
{
    own_column own;
    if (!find_column(args, own))
        return;
    largest_in_column(args, own);
    for (int first = threadIdx.x % WARP * SCALED_INPUTS; first < args.matrix.inputs;
         first += WARP * SCALED_INPUTS) {
        float weights[SCALED_INPUTS];
        UNROLL
        for (int i = 0; i < SCALED_INPUTS; i++)
            weights[i] = weight_at(args, own, first + i);
        const grid g = choose_grid(args.matrix, weights);
        put_header(args, own, first, g.scale, (int)g.zero);
        UNROLL
        for (int i = 0; i < SCALED_INPUTS; i++)
            put_code(args, own, first + i, (int)code_of(weights[i], g));
    }
}
