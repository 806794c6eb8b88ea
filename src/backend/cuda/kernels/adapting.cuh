/* What shrinking and expanding share.
 *
 * Adapters come in any type, and their arithmetic is that of float32. So each number goes to the
 * tensor cores as a sum of bfloat16 pieces, whose products are exact: one piece for bfloat16, two
 * for float16, and three for float32. Products are kept down to DEPTH pieces, which is two where
 * the model rounds its inputs to 16 bits anyway, and otherwise three. */
#pragma once

#include "backend/cuda/kernels/adapting.h"
#include "backend/cuda/kernels/product_ending.cuh"

DEVICE constexpr int bytes_of(enum dtype type)
{
    return type == DTYPE_F32 ? 4 : 2;
}

DEVICE constexpr int pieces_in(enum dtype type)
{
    return type == DTYPE_F32 ? 3 : type == DTYPE_F16 ? 2 : 1;
}

/* Neighbouring numbers that a lane loads at once. */
template <enum dtype TYPE, int COUNT> struct numbers {
    uint32_t words[COUNT * bytes_of(TYPE) / 4];
};

/* Zeros unless `is_there`. */
template <enum dtype TYPE, int COUNT>
DEVICE numbers<TYPE, COUNT> load_numbers(const void *items, size_t index, bool is_there)
{
    constexpr int WORDS = COUNT * bytes_of(TYPE) / 4;
    const char *from = (const char *)items + index * bytes_of(TYPE);
    numbers<TYPE, COUNT> n = {};
    if (!is_there)
        return n;
    if constexpr (WORDS == 2) {
        const uint2 two = *(const uint2 *)from;
        n.words[0] = two.x;
        n.words[1] = two.y;
    }
    UNROLL
    for (int i = 0; i < WORDS / 4; i++) {
        const uint4 four = ((const uint4 *)from)[i];
        n.words[4 * i] = four.x;
        n.words[4 * i + 1] = four.y;
        n.words[4 * i + 2] = four.z;
        n.words[4 * i + 3] = four.w;
    }
    return n;
}

template <enum dtype TYPE, int COUNT>
DEVICE uint32_t piece_of(const numbers<TYPE, COUNT> &n, int pair, int level)
{
    if constexpr (TYPE == DTYPE_BF16)
        return n.words[pair];
    float low, high;
    if constexpr (TYPE == DTYPE_F32) {
        low = __uint_as_float(n.words[2 * pair]);
        high = __uint_as_float(n.words[2 * pair + 1]);
    } else {
        low = widen_half((uint16_t)n.words[pair]);
        high = widen_half((uint16_t)(n.words[pair] >> 16));
    }
    uint32_t piece = narrow_pair<DTYPE_BF16>(low, high);
    UNROLL
    for (int i = 0; i < level; i++) {
        low -= __uint_as_float(piece << 16);
        high -= __uint_as_float(piece & 0xffff0000);
        piece = narrow_pair<DTYPE_BF16>(low, high);
    }
    return piece;
}

/* Adds the products of 16 rows of weights with a tile of rows. Lane l has its share of the inputs
 * for the weights l / 4 and l / 4 + 8, and for the row l / 4. It gets the sums of those weights
 * with the rows l % 4 * 2 and the next. */
template <int DEPTH, enum dtype WEIGHTS, enum dtype INPUTS, int COUNT>
DEVICE void multiply_pieces(float (&sums)[4], const numbers<WEIGHTS, COUNT> (&w)[2],
                            const numbers<INPUTS, COUNT> &x)
{
    UNROLL
    for (int pair = 0; pair < COUNT / 2; pair += 2) {
        UNROLL
        for (int i = 0; i < MIN_OF(pieces_in(WEIGHTS), DEPTH); i++) {
            const uint32_t a[4] = {piece_of(w[0], pair, i), piece_of(w[1], pair, i),
                                   piece_of(w[0], pair + 1, i), piece_of(w[1], pair + 1, i)};
            UNROLL
            for (int j = 0; j < MIN_OF(pieces_in(INPUTS), DEPTH - i); j++)
                warp_mma<DTYPE_BF16>(sums, a, piece_of(x, pair, j), piece_of(x, pair + 1, j));
        }
    }
}

/* Only in a bank of heads is this above 0. */
DEVICE int own_head(const adapting_args &args)
{
    return args.first_head + blockIdx.y;
}

DEVICE const gpu_deltas *deltas_of(const adapting_args &args, const row_group &group)
{
    return group.ops ? group.ops[args.op + group.expert + own_head(args)] : NULL;
}

DEVICE float *thin_of(const adapting_args &args, int row)
{
    return args.thin + ((size_t)row * gridDim.y + blockIdx.y) * args.thin_width;
}

DEVICE float *sum_at(const adapting_args &args, int row, int part, int column)
{
    return view_row(args.sums, row) + own_head(args) * args.matrix.panels * PANEL_COLUMNS +
           matrix_place(args.matrix, part, column);
}

/* Each tile of each group is a task. A block has neighbouring ones, mostly of one adapter. */
struct tasks {
    int next, end;
};

DEVICE tasks own_tasks(const adapting_args &args, int tiles)
{
    grid_release();
    if (args.is_gathered)
        grid_wait();
    const int all = args.groups->total * tiles, each = all / gridDim.x, more = all % gridDim.x;
    const int block = blockIdx.x, first = block * each + min(block, more);
    return {first, first + each + (block < more)};
}

/* On Hopper, has the L2 cache fetch weights that will soon be needed. */
DEVICE void prefetch(const char *weights, int bytes)
{
#if HOPPER
    if (bytes >= 16)
        prefetch_bulk(weights, bytes & -16);
#endif
}
