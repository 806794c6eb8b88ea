/* Brings a product's weights and inputs into shared memory, in stages. Weights do not depend on the
 * kernel before, so their first stages overlap with it. */
#pragma once

#include "backend/cuda/kernels/product_ending.cuh"

enum {
    ROW_TILES_TOGETHER = 8 /* that meet the same weights at about the same time */
};

/* Shared memory: [stages] inputs, [stages] weights, the barriers, and any outbox. */
struct pipeline {
    int tile_rows, tile_panels;
    int input_bytes, panel_bytes, weight_bytes; /* in a stage */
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
    p.panel_bytes = t.stage_slabs * args.matrix.cell_bytes;
    p.weight_bytes = p.tile_panels * p.panel_bytes;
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
         min(m.panels - at.first_panel, p.tile_panels), slabs * m.cell_bytes, p.panel_bytes,
         (size_t)m.slabs * m.cell_bytes},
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
    bool has_tile = find_tile(args, p, own, blockIdx.x, at);
    const int early = has_tile ? min(t.stages, steps) : 0;
    for (int step = copier; step < early; step += copiers)
        copy_weights(plan_copy(args, p, own.index, at, {step, 0}, step * t.stage_slabs),
                     p.filled + step, at.is_alone);

    /* The wait comes last, so that the inputs are asked for as soon as it is over. */
    turn into = {copier, 1};
    bool has_waited = false;
    for (int index = blockIdx.x, step = copier; has_tile;
         has_tile = find_tile(args, p, own, index += gridDim.x, at), step -= steps) {
        for (; step < steps; step += copiers) {
            const stage_copy copy = plan_copy(args, p, own.index, at, into, step * t.stage_slabs);
            if (index != (int)blockIdx.x || step >= early) {
                barrier_wait(p.emptied + into.stage, into.parity);
                copy_weights(copy, p.filled + into.stage, at.is_alone);
            }
            if (!has_waited)
                grid_wait();
            has_waited = true;
            copy_inputs(copy, p.filled + into.stage);
            advance(into, copiers, t.stages);
        }
    }
    if (!HOPPER) {
        copy_commit();
        copy_wait<0>();
    }
}
