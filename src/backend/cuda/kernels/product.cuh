/* Matrix products on tensor cores.
 *
 * An output is one chain of MMAs over its inputs, 16 at a time and in order, whatever the tiling.
 * No sum is ever split, so the chip is filled by narrow tiles instead: the weights are the MMA's
 * left side, of which a warp needs only 16 columns, and the rows its right, in tiles of 8.
 * Some warps of a block multiply, and the others copy for them. */
#pragma once

#include "backend/cuda/kernels/product_panel.cuh"

/* A lane's weights for the four steps of a cell. */
template <enum coding CODING, enum dtype TYPE>
DEVICE void load_weights(uint32_t (&a)[4][4], const char *cell, int headers)
{
    constexpr int LOADS = CODING == CODING_NONE ? 4 : CODING == CODING_INT4 ? 1 : 2;
    constexpr int BITS = 4 * LOADS, PAIRS = 16 / BITS; /* of a weight, and in a word */
    const int lane = threadIdx.x % WARP;
    uint32_t words[4 * LOADS];
    UNROLL
    for (int i = 0; i < LOADS; i++) {
        const uint4 four = ((const uint4 *)cell)[i * WARP + lane];
        words[4 * i] = four.x, words[4 * i + 1] = four.y;
        words[4 * i + 2] = four.z, words[4 * i + 3] = four.w;
    }

    const uint32_t *header = (const uint32_t *)(cell + cell_code_bytes(CODING)) + lane / 4;
    UNROLL
    for (int pair = 0; pair < 16; pair++) {
        const uint32_t word = words[pair / PAIRS] >> pair % PAIRS * BITS;
        const int at = pair / 8 * (headers - 1) * PANEL_COLUMNS + pair % 2 * 8;
        a[pair / 4][pair % 4] =
            CODING == CODING_NONE ? word : decode_pair<TYPE>(CODING, word, header[at]);
    }
}

template <enum dtype TYPE, int PANELS, int TILES>
DEVICE void multiply_as_warp(float (&sums)[PANELS][TILES][4], const uint32_t (&a)[PANELS][4][4],
                             const char *rows)
{
    const int lane = threadIdx.x % WARP, row = lane % 8;
    UNROLL
    for (int half = 0; half < 2; half++) {
        uint32_t b[TILES][4];
        UNROLL
        for (int i = 0; i < TILES; i++)
            load_matrices(b[i], rows + (8 * i + row) * SLAB_ROW_BYTES +
                                    16 * ((4 * half + lane / 8) ^ row));
        UNROLL
        for (int step = 0; step < 2; step++) {
            UNROLL
            for (int i = 0; i < PANELS * TILES; i++)
                warp_mma<TYPE>(sums[i % PANELS][i / PANELS], a[i % PANELS][2 * half + step],
                               b[i / PANELS][2 * step], b[i / PANELS][2 * step + 1]);
        }
    }
}

template <enum dtype TYPE, int TILES>
DEVICE void multiply_as_group(float (&sums)[TILES][4], const uint32_t (&a)[4][4], const char *rows)
{
#if HOPPER
    group_fence();
    UNROLL
    for (int step = 0; step < 4; step++)
        group_mma<TYPE>(sums, a[step], rows + 32 * step);
    group_finish(sums);
#endif
}

/* A multiplying warp's place. */
struct reader {
    turn at;
    int first_row, first_panel; /* within a tile */
};

template <enum coding CODING, enum dtype TYPE, int PANELS, int TILES, bool IN_GROUPS>
DEVICE void sum_tile(const product_args &args, const pipeline &p, reader &r,
                     float (&sums)[PANELS][TILES][4])
{
    const gpu_matrix &m = args.matrix;
    for (int left = m.slabs; left > 0; left -= args.tiling.stage_slabs) {
        const char *rows =
            shared_memory() + r.at.stage * p.input_bytes + r.first_row * SLAB_ROW_BYTES;
        const char *cell = p.weights + r.at.stage * p.weight_bytes + r.first_panel * p.panel_bytes;
        barrier_wait(p.filled + r.at.stage, r.at.parity);

        /* With few rows, only the next slabs can fill the waits of a warp's one chain. */
        UNROLL_BY(TILES == 1 ? 4 : TILES == 2 ? 2 : 1)
        for (int slab = min(left, args.tiling.stage_slabs); slab > 0; slab--) {
            uint32_t a[PANELS][4][4];
            UNROLL
            for (int i = 0; i < PANELS; i++)
                load_weights<CODING, TYPE>(a[i], cell + i * p.panel_bytes, m.headers);
            if constexpr (IN_GROUPS)
                multiply_as_group<TYPE>(sums[0], a[0], rows);
            else
                multiply_as_warp<TYPE>(sums, a, rows);
            rows += p.tile_rows * SLAB_ROW_BYTES;
            cell += m.cell_bytes;
        }
        barrier_arrive(p.emptied + r.at.stage);
        advance(r.at, 1, args.tiling.stages);
    }
}

/* A warp has PANELS panels by TILES tiles of 8 rows. IN_GROUPS, four warps share their rows. */
template <enum coding CODING, enum dtype TYPE, int PANELS, int TILES, bool IN_GROUPS>
DEVICE void consume(const product_args &args, const pipeline &p, member own, int warp)
{
    constexpr bool PLANS_EARLY = TILES <= 2 && CODING == CODING_NONE; /* if registers allow */
    reader r = {};
    r.first_row = warp / args.tiling.panel_warps * 8 * TILES;
    r.first_panel = warp % args.tiling.panel_warps * PANELS;
    tile at;
    for (int index = blockIdx.x; find_tile(args, p, own, index, at); index += gridDim.x) {
        const int first_row = at.first_row + r.first_row,
                  first_panel = at.first_panel + r.first_panel;
        float sums[PANELS][TILES][4] = {};
        panel_ending ending = {};
        float2 biases = {};
        if (PLANS_EARLY) {
            ending = plan_ending(args, own, first_row, first_panel);
            biases = load_biases(args.matrix, own, first_panel);
        }
        sum_tile<CODING, TYPE, PANELS, TILES, IN_GROUPS>(args, p, r, sums);

        /* The panels take turns at one copy of the code. */
        grid_wait();
        NO_UNROLL
        for (int i = 0; i < PANELS; i++) {
            UNROLL
            for (int j = 0; i > 0 && j < 4 * TILES; j++)
                sums[0][j / 4][j % 4] = sums[PANELS - 1][j / 4][j % 4];
            finish_sums(args, sums[0],
                        PLANS_EARLY ? biases : load_biases(args.matrix, own, first_panel + i));
            if (8 * TILES == WIDEST_WARP_ROWS && args.matrix.gated &&
                args.outputs[0].type != DTYPE_F32) {
                post_tile<TYPE>(args.outputs[0], sums[0], own, at,
                                (char *)(p.emptied + MAX_STAGES));
                continue;
            }
            if (!PLANS_EARLY)
                ending = plan_ending(args, own, first_row, first_panel + i);
            end_column<0, TYPE>(ending, sums[0]);
            end_column<1, TYPE>(ending, sums[0]);
        }
    }
#if HOPPER
    if (8 * TILES == WIDEST_WARP_ROWS)
        store_bulk_wait();
#endif
}

template <enum coding CODING, enum dtype TYPE, int PANELS, int TILES, bool IN_GROUPS>
DEVICE void multiply(const product_args &args)
{
    const pipeline p = lay_out_pipeline(args, PANELS, 8 * TILES);
    const int consumers = args.tiling.panel_warps * args.tiling.row_warps;
    grid_release();
    if ((int)threadIdx.x < args.tiling.stages) {
        barrier_init(p.filled + threadIdx.x, HOPPER ? 1 : WARP);
        barrier_init(p.emptied + threadIdx.x, consumers * WARP);
    }
    __syncthreads();

    if (args.chosen)
        grid_wait();
    const member own = find_member(args);
    const int warp = __shfl_sync(ALL_LANES, (int)threadIdx.x / WARP, 0);
    if (warp >= consumers) {
#if HOPPER
        if constexpr (8 * TILES == WIDEST_WARP_ROWS)
            registers_lower<56>();
#endif
        if (warp - consumers < args.tiling.copying_warps)
            produce(args, p, own, warp - consumers);
    } else {
#if HOPPER
        if constexpr (8 * TILES == WIDEST_WARP_ROWS)
            registers_raise<224>();
#endif
        consume<CODING, TYPE, PANELS, TILES, IN_GROUPS>(args, p, own, warp);
    }
}

#define PRODUCT(format, panels, rows, in_groups, blocks, ...)                                      \
    KERNEL(product_##format##_##panels##x##rows, product_args,                                     \
           (PRODUCT_WARPS + COPYING_WARPS) * WARP, blocks)                                         \
    {                                                                                              \
        multiply<__VA_ARGS__, panels, rows / 8, in_groups>(args);                                  \
    }

/* A kernel's name ends with its warps' panels and rows. */
#if HOPPER
#define WIDE_PRODUCTS(format, ...)                                                                 \
    PRODUCT(format, 1, 64, true, 2, __VA_ARGS__)                                                   \
    PRODUCT(format, 1, 128, true, 1, __VA_ARGS__)                                                  \
    PRODUCT(format, 1, 256, true, 1, __VA_ARGS__)
#else
#define WIDE_PRODUCTS(format, ...) PRODUCT(format, 2, 64, false, 1, __VA_ARGS__)
#endif

#define PRODUCTS(format, ...)                                                                      \
    PRODUCT(format, 1, 8, false, 2, __VA_ARGS__)                                                   \
    PRODUCT(format, 1, 16, false, 1 + HOPPER, __VA_ARGS__)                                         \
    PRODUCT(format, 1, 32, false, 1, __VA_ARGS__)                                                  \
    WIDE_PRODUCTS(format, __VA_ARGS__)
