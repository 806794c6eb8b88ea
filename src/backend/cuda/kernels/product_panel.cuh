/* Ends a warp's sums straight from the tensor cores' registers, with the bits of `end_sums`. The
 * tensor cores are idle meanwhile, so whatever can be is worked out once for the whole panel.
 *
 * Of each tile of 8 rows a lane has two neighbouring rows, in two columns that lie 8 apart. */
#pragma once

#include "backend/cuda/kernels/product_pipeline.cuh"

/* Where a lane's numbers go. */
struct panel_ending {
    char *at[4]; /* those of the first tile */
    int columns; /* of its two, that exist */
    int tile_bytes;
    enum dtype type;
    int row, rows; /* the first, counted from the member's first; and how many that has */
};

DEVICE panel_ending plan_ending(const product_args &args, member own, int first_row, int panel)
{
    const gpu_matrix &m = args.matrix;
    const int lane = threadIdx.x % WARP, row = first_row + lane % 4 * 2;
    const int part = args.is_bare ? 0 : part_of(m, panel);
    const int columns = args.is_bare ? m.panels * PANEL_COLUMNS : m.columns[part];
    const bool is_gated = m.gated && !args.is_bare;
    const int column = (panel - m.first_panels[part]) * (is_gated ? 8 : PANEL_COLUMNS) + lane / 4;
    const view &out = args.outputs[part];
    const int size = out.type == DTYPE_F32 ? 4 : 2, first = args.by_heads ? own.index * columns : 0;

    panel_ending to = {{},
                       0,
                       8 * size * (out.type == DTYPE_F32 ? out.stride : SLAB),
                       out.type,
                       row - own.first_row,
                       own.end_row - own.first_row};
    UNROLL
    for (int i = 0; i < 4; i++)
        to.at[i] =
            (char *)out.data + size * view_index(out, row + i % 2, first + column + i / 2 * 8);
    if (panel < m.panels)
        to.columns = (column < columns) + (column + 8 < columns && !is_gated);
    return to;
}

DEVICE float2 load_biases(const gpu_matrix &m, member own, int panel)
{
    if (!m.biases || panel >= m.panels)
        return make_float2(0, 0);
    const float *first = m.biases + ((size_t)own.index * m.panels + panel) * PANEL_COLUMNS;
    return make_float2(first[threadIdx.x % WARP / 4], first[8 + threadIdx.x % WARP / 4]);
}

/* A lane's first or second column. */
template <int HALF, int TILES>
DEVICE void activate_column(enum activation activation, float (&sums)[TILES][4])
{
    const logistic f = logistic_of(activation);
    if (activation == ACTIVATION_GELU) {
        UNROLL
        for (int i = 0; i < 2 * TILES; i++)
            sums[i / 2][2 * HALF + i % 2] = gelu(sums[i / 2][2 * HALF + i % 2]);
    } else if (activation == ACTIVATION_RELU) {
        UNROLL
        for (int i = 0; i < 2 * TILES; i++)
            sums[i / 2][2 * HALF + i % 2] = relu(sums[i / 2][2 * HALF + i % 2]);
    } else if (activation != ACTIVATION_NONE) {
        UNROLL
        for (int i = 0; i < 2 * TILES; i++)
            sums[i / 2][2 * HALF + i % 2] = apply_logistic(f, sums[i / 2][2 * HALF + i % 2]);
    }
}

template <int HALF, enum dtype TYPE, bool HAS_ALL_ROWS, int TILES>
DEVICE void store_column(const panel_ending &to, const float (&sums)[TILES][4])
{
    const size_t tile_bytes = TYPE == DTYPE_F32 ? to.tile_bytes : 8 * SLAB_ROW_BYTES;
    UNROLL
    for (int i = 0; i < 2 * TILES; i++) {
        const float *pair = sums[i / 2] + 2 * HALF;
        char *place = to.at[2 * HALF + i % 2] + i / 2 * tile_bytes;
        if (!HAS_ALL_ROWS && (unsigned)(to.row + i / 2 * 8 + i % 2) >= (unsigned)to.rows)
            continue;
        if constexpr (TYPE == DTYPE_F32)
            *(float *)place = pair[i % 2];
        else
            *(uint16_t *)place = (uint16_t)(narrow_pair<TYPE>(pair[0], pair[1]) >> i % 2 * 16);
    }
}

/* A product's narrow output has the type of its input. */
template <int HALF, enum dtype TYPE, int TILES>
DEVICE void end_column(const panel_ending &to, const float (&sums)[TILES][4])
{
    const bool has_all_rows = TILES > 4 && to.row >= 0 && to.row + 8 * TILES - 6 <= to.rows;
    if (HALF >= to.columns)
        return;
    if (to.type == DTYPE_F32 && has_all_rows)
        store_column<HALF, DTYPE_F32, true>(to, sums);
    else if (to.type == DTYPE_F32)
        store_column<HALF, DTYPE_F32, false>(to, sums);
    else if (has_all_rows)
        store_column<HALF, TYPE, true>(to, sums);
    else
        store_column<HALF, TYPE, false>(to, sums);
}

/* Registers have no index, so every loop is unrolled, and every choice is made outside them. */
template <int TILES>
DEVICE void finish_sums(const product_args &args, float (&sums)[TILES][4], float2 biases)
{
    const bool is_gated = args.matrix.gated && !args.is_bare;
    const enum activation activation = args.is_bare ? ACTIVATION_NONE : args.activation;
    if (args.matrix.biases && !args.is_bare) {
        UNROLL
        for (int i = 0; i < 4 * TILES; i++)
            sums[i / 4][i % 4] += i % 4 < 2 ? biases.x : biases.y;
    }

    activate_column<0>(activation, sums);
    if (is_gated) {
        UNROLL
        for (int i = 0; i < 2 * TILES; i++)
            sums[i / 2][i % 2] *= sums[i / 2][2 + i % 2];
    } else {
        activate_column<1>(activation, sums);
    }
}

/* The widest block's gated tile is rows of one slab, which lie together. So it leaves through
 * shared memory while the next tile is summed; straight from the registers it would take a tenth
 * longer. */
template <enum dtype TYPE, int TILES>
DEVICE void post_tile(const view &out, const float (&sums)[TILES][4], member own, tile at,
                      char *outbox)
{
#if HOPPER
    const int lane = threadIdx.x % WARP, column = threadIdx.x / WARP * 8 + lane / 4;
    const view box = {outbox, TYPE, 8 * TILES, SLAB, 8 * TILES};
    panel_ending to = {};
    UNROLL
    for (int i = 0; i < 2; i++)
        to.at[i] = outbox + 2 * view_index(box, lane % 4 * 2 + i, column);

    store_bulk_wait();
    sync_first_threads<PRODUCT_WARPS * WARP>();
    store_column<0, TYPE, true>(to, sums);
    group_publish();
    sync_first_threads<PRODUCT_WARPS * WARP>();

    const int first = max(at.first_row, own.first_row),
              end = min(at.first_row + 8 * TILES, own.end_row);
    const size_t slab = at.first_panel / PRODUCT_WARPS;
    if (threadIdx.x == 0 && first < end)
        store_bulk((char *)out.data + (slab * out.stride + first) * SLAB_ROW_BYTES,
                   outbox + (first - at.first_row) * SLAB_ROW_BYTES,
                   (end - first) * SLAB_ROW_BYTES);
#endif
}
