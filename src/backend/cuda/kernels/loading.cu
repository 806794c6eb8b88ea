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

/* For an even input and the next. */
DEVICE void put_codes(const loading_args &args, own_column own, int input, uint2 codes)
{
    const enum coding coding = args.matrix.coding;
    uint8_t *cell = (uint8_t *)cell_at(args, own, input);
    const int index = cell_index(coding, own.place % PANEL_COLUMNS, input % SLAB);
    if (coding == CODING_INT4)
        cell[index / 2] = (uint8_t)(codes.x | codes.y << 4);
    else
        *(uint16_t *)(cell + index) = (uint16_t)(codes.x | codes.y << 8);
}

/* An integer's scale keeps 16 bits of precision, which holds any 16-bit float. */
DEVICE float header_scale(float scale)
{
    return __uint_as_float((__float_as_uint(scale) + 0x80) & ~0xffu);
}

DEVICE void put_header(const loading_args &args, own_column own, int input, float scale, int zero)
{
    if (input % (SLAB / args.matrix.headers) == 0)
        *cell_header(args.matrix, cell_at(args, own, input), own.place % PANEL_COLUMNS,
                     input % SLAB) = args.matrix.coding == CODING_FP8
                                         ? __float_as_uint(scale)
                                         : __float_as_uint(header_scale(scale)) | zero;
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
    for (int input = threadIdx.x % WARP * 2; input < args.matrix.inputs; input += 2 * WARP) {
        const uint8_t *codes = (const uint8_t *)args.weights + source_index(args, own, input);
        const size_t group = (size_t)own.index * args.groups + input / args.group;
        put_codes(args, own, input,
                  make_uint2(codes[0], input + 1 < args.matrix.inputs ? codes[1] : 0));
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
    const float scale = fmaxf(largest_in_column(args, own), 0x1p-100f) / (float)FP8_LARGEST;
    for (int input = threadIdx.x % WARP * 2; input < args.matrix.inputs; input += 2 * WARP) {
        put_codes(args, own, input,
                  make_uint2(narrow_to_fp8(weight_at(args, own, input) / scale),
                             narrow_to_fp8(weight_at(args, own, input + 1) / scale)));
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
DEVICE grid choose_grid(const float (&weights)[SCALED_INPUTS], float highest)
{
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
        const grid g = {header_scale(covering * factor), zero, highest};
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
        const grid g = choose_grid(weights, args.matrix.coding == CODING_INT4 ? 15 : 255);
        put_header(args, own, first, g.scale, (int)g.zero);
        UNROLL
        for (int i = 0; i < SCALED_INPUTS; i += 2)
            put_codes(args, own, first + i,
                      make_uint2((int)code_of(weights[i], g), (int)code_of(weights[i + 1], g)));
    }
}
