/* Matrix products on tensor cores.
 *
 * An output is one chain of MMAs over its inputs, 16 at a time and in order, whatever the tiling.
 * No sum is ever split, so the chip is filled by narrow tiles instead: the weights are the MMA's
 * left side, of which a warp needs only 16 columns, and the rows its right, in tiles of 8.
 *
 * Some warps of a block copy stages of weights and inputs into shared memory, and the others
 * multiply. Weights do not depend on the kernel before, so their first stages overlap with it. */
#pragma once

#include "backend/cuda/kernels/product_panel.cuh"

enum {
    ROW_TILES_TOGETHER = 8 /* that meet the same weights at about the same time */
};

/* Shared memory: [stages] inputs, [stages] weights, and the barriers. */
struct pipeline {
    int tile_rows, tile_panels;
    int input_bytes, weight_bytes; /* of a stage */
    char *weights;
    uint64_t *filled, *emptied;
};

DEVICE pipeline lay_out_pipeline(const product_args &args, int warp_panels, int warp_rows)
{
    const tiling &t = args.tiling;
    pipeline p;
    p.tile_rows = t.row_warps * warp_rows;
    p.tile_panels = t.panel_warps * warp_panels;
    p.input_bytes = t.stage_slabs * p.tile_rows * SLAB_ROW_BYTES;
    p.weight_bytes = t.stage_slabs * p.tile_panels * args.matrix.cell_bytes;
    p.weights = shared_memory() + t.stages * p.input_bytes;
    p.filled = (uint64_t *)(p.weights + t.stages * p.weight_bytes);
    p.emptied = p.filled + MAX_STAGES;
    return p;
}

struct turn {
    int stage, parity;
};

DEVICE void advance(turn &at, int by, int stages)
{
    at.stage += by;
    if (at.stage >= stages)
        at = {at.stage - stages, at.parity ^ 1};
}

struct tile {
    int first_row, first_panel;
    bool is_alone; /* no other has these weights */
};

/* A tile starts where the swizzle does, and so may have rows of the expert before. */
DEVICE bool find_tile(const product_args &args, const pipeline &p, member own, int index, tile &to)
{
    const int base = own.first_row & -SLAB_ROWS;
    const int row_tiles = DIVIDE_UP(own.end_row - base, p.tile_rows);
    const int panel_tiles = DIVIDE_UP(args.matrix.panels, p.tile_panels);
    if (index >= row_tiles * panel_tiles)
        return false;
    const int first = index / (ROW_TILES_TOGETHER * panel_tiles) * ROW_TILES_TOGETHER;
    const int together = min(row_tiles - first, (int)ROW_TILES_TOGETHER);
    index -= first * panel_tiles;
    to = {base + (first + index % together) * p.tile_rows, index / together * p.tile_panels,
          row_tiles == 1};
    return true;
}

/* Pieces of one size, which a whole warp copies. */
struct pieces {
    char *to;
    const char *from;
    int count, bytes, to_stride;
    size_t from_stride;
};

DEVICE void copy_pieces(const pieces &c, uint64_t *barrier, bool is_read_once)
{
    const int lane = threadIdx.x % WARP;
#if HOPPER
    if (lane < c.count && is_read_once)
        copy_bulk_once(c.to + lane * c.to_stride, c.from + lane * c.from_stride, c.bytes, barrier);
    else if (lane < c.count)
        copy_bulk(c.to + lane * c.to_stride, c.from + lane * c.from_stride, c.bytes, barrier);
#else
    for (int i = 0; i < c.count; i++) {
        for (int at = 16 * lane; at < c.bytes; at += 16 * WARP)
            copy_async(c.to + i * c.to_stride + at, c.from + i * c.from_stride + at, true);
    }
#endif
}

/* The stage that starts at one slab of a tile. */
struct stage_copy {
    pieces weights, inputs;
};

DEVICE stage_copy plan_copy(const product_args &args, const pipeline &p, int member, tile at,
                            turn into, int slab)
{
    const gpu_matrix &m = args.matrix;
    const int slabs = min(m.slabs - slab, args.tiling.stage_slabs);
    const size_t slab_bytes = (size_t)args.input.stride * SLAB_ROW_BYTES;
    const int input_slab = (args.by_heads ? member * m.slabs : 0) + slab;
    stage_copy copy = {
        {p.weights + into.stage * p.weight_bytes, matrix_cell(m, member, at.first_panel, slab),
         min(m.panels - at.first_panel, p.tile_panels), slabs * m.cell_bytes,
         args.tiling.stage_slabs * m.cell_bytes, (size_t)m.slabs * m.cell_bytes},
        {shared_memory() + into.stage * p.input_bytes,
         (const char *)args.input.data + input_slab * slab_bytes + at.first_row * SLAB_ROW_BYTES,
         slabs, min(args.input.stride - at.first_row, p.tile_rows) * SLAB_ROW_BYTES,
         p.tile_rows * SLAB_ROW_BYTES, slab_bytes},
    };
    if (args.input.stride == p.tile_rows && at.first_row == 0) {
        copy.inputs.bytes *= slabs;
        copy.inputs.count = 1;
    }
    return copy;
}

DEVICE void copy_weights(const stage_copy &copy, uint64_t *filled, bool is_read_once)
{
#if HOPPER
    if (threadIdx.x % WARP == 0)
        barrier_arrive_expecting(filled, copy.weights.count * copy.weights.bytes +
                                             copy.inputs.count * copy.inputs.bytes);
    __syncwarp();
#endif
    copy_pieces(copy.weights, filled, is_read_once);
}

DEVICE void copy_inputs(const stage_copy &copy, uint64_t *filled)
{
    copy_pieces(copy.inputs, filled, false);
    if (!HOPPER)
        barrier_arrive_after_copies(filled);
}

/* A copy takes a warp about 100 cycles to start, so several take turns at the stages. */
DEVICE void produce(const product_args &args, const pipeline &p, member own, int copier)
{
    const tiling &t = args.tiling;
    const int steps = DIVIDE_UP(args.matrix.slabs, t.stage_slabs), copiers = t.copying_warps;
    tile at;
    const int early = find_tile(args, p, own, blockIdx.x, at) ? min(t.stages, steps) : 0;
    for (int step = copier; step < early; step += copiers)
        copy_weights(plan_copy(args, p, own.index, at, {step, 0}, step * t.stage_slabs),
                     p.filled + step, at.is_alone);
    grid_wait();

    turn into = {copier, 1};
    for (int index = blockIdx.x, step = copier; find_tile(args, p, own, index, at);
         index += gridDim.x, step -= steps) {
        for (; step < steps; step += copiers) {
            const stage_copy copy = plan_copy(args, p, own.index, at, into, step * t.stage_slabs);
            if (index != (int)blockIdx.x || step >= early) {
                barrier_wait(p.emptied + into.stage, into.parity);
                copy_weights(copy, p.filled + into.stage, at.is_alone);
            }
            copy_inputs(copy, p.filled + into.stage);
            advance(into, copiers, t.stages);
        }
    }
    if (!HOPPER) {
        copy_commit();
        copy_wait<0>();
    }
}

/* A lane's weights for the four steps of a cell. */
template <enum coding CODING, enum dtype TYPE>
DEVICE void load_weights(uint32_t (&a)[4][4], const char *cell, int headers)
{
    constexpr int LOADS = CODING == CODING_NONE ? 4 : CODING == CODING_INT4 ? 1 : 2;
    const int lane = threadIdx.x % WARP;
    uint32_t words[4 * LOADS];
    UNROLL
    for (int i = 0; i < LOADS; i++) {
        const uint4 four = ((const uint4 *)cell)[i * WARP + lane];
        words[4 * i] = four.x, words[4 * i + 1] = four.y;
        words[4 * i + 2] = four.z, words[4 * i + 3] = four.w;
    }

    UNROLL
    for (int pair = 0; pair < 16; pair++) {
        if constexpr (CODING == CODING_NONE) {
            a[pair / 4][pair % 4] = words[pair];
        } else {
            constexpr int BITS = 4 * LOADS, PAIRS = 16 / BITS;
            const uint32_t header =
                ((const uint32_t *)(cell + cell_code_bytes(
                                               CODING)))[pair / 8 * (headers - 1) * PANEL_COLUMNS +
                                                         pair % 2 * 8 + lane / 4];
            a[pair / 4][pair % 4] =
                decode_pair<TYPE>(CODING, words[pair / PAIRS] >> pair % PAIRS * BITS, header);
        }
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

#if HOPPER
template <enum dtype TYPE, int TILES>
DEVICE void multiply_as_group(float (&sums)[TILES][4], const uint32_t (&a)[4][4], const char *rows)
{
    group_fence();
    UNROLL
    for (int step = 0; step < 4; step++)
        group_mma<TYPE>(sums, a[step], rows + 32 * step);
    group_finish(sums);
}
#endif

/* A warp has PANELS panels by TILES tiles of 8 rows. IN_GROUPS, four warps share their rows. */
template <enum coding CODING, enum dtype TYPE, int PANELS, int TILES, bool IN_GROUPS>
DEVICE void consume(const product_args &args, const pipeline &p, member own)
{
    const tiling &t = args.tiling;
    const int warp = __shfl_sync(ALL_LANES, (int)threadIdx.x / WARP, 0);
    const int cell_bytes = args.matrix.cell_bytes;
    const int first_panel = warp % t.panel_warps * PANELS;
    const int first_row = warp / t.panel_warps * 8 * TILES;
    grid_wait();

    turn from = {0, 0};
    tile at;
    for (int index = blockIdx.x; find_tile(args, p, own, index, at); index += gridDim.x) {
        float sums[PANELS][TILES][4] = {};
        for (int left = args.matrix.slabs; left > 0; left -= t.stage_slabs) {
            const char *rows =
                shared_memory() + from.stage * p.input_bytes + first_row * SLAB_ROW_BYTES;
            const char *cell =
                p.weights + from.stage * p.weight_bytes + first_panel * t.stage_slabs * cell_bytes;
            barrier_wait(p.filled + from.stage, from.parity);
            UNROLL_BY(TILES == 1 ? 4 : TILES == 2 ? 2 : 1)
            for (int slab = min(left, t.stage_slabs); slab > 0; slab--) {
                uint32_t a[PANELS][4][4];
                UNROLL
                for (int i = 0; i < PANELS; i++)
                    load_weights<CODING, TYPE>(a[i], cell + i * t.stage_slabs * cell_bytes,
                                               args.matrix.headers);
                if constexpr (!IN_GROUPS)
                    multiply_as_warp<TYPE>(sums, a, rows);
#if HOPPER
                else
                    multiply_as_group<TYPE>(sums[0], a[0], rows);
#endif
                rows += p.tile_rows * SLAB_ROW_BYTES;
                cell += cell_bytes;
            }
            __syncwarp();
            if (threadIdx.x % WARP == 0)
                barrier_arrive(p.emptied + from.stage);
            advance(from, 1, t.stages);
        }
        UNROLL
        for (int i = 0; i < PANELS; i++)
            end_panel(args, sums[i], own, at.first_row + first_row,
                      at.first_panel + first_panel + i);
    }
}

template <enum coding CODING, enum dtype TYPE, int PANELS, int TILES, bool IN_GROUPS>
DEVICE void multiply(const product_args &args)
{
    const pipeline p = lay_out_pipeline(args, PANELS, 8 * TILES);
    const int consumers = args.tiling.panel_warps * args.tiling.row_warps;
    grid_release();
    if ((int)threadIdx.x < args.tiling.stages) {
        barrier_init(p.filled + threadIdx.x, HOPPER ? 1 : WARP);
        barrier_init(p.emptied + threadIdx.x, consumers);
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
        consume<CODING, TYPE, PANELS, TILES, IN_GROUPS>(args, p, own);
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
    PRODUCT(format, 1, 16, false, 2, __VA_ARGS__)                                                  \
    PRODUCT(format, 1, 32, false, 2, __VA_ARGS__)                                                  \
    WIDE_PRODUCTS(format, __VA_ARGS__)
