/* Ends a warp's sums straight from the tensor cores' registers, with the bits of `end_sums`. The
 * tensor cores are idle meanwhile, so whatever can be is worked out once for the whole panel.
 *
 * Of each tile of 8 rows a lane has two neighbouring rows, in two columns that lie 8 apart. */
#pragma once

#include "backend/cuda/kernels/product_ending.cuh"

/* Where a lane's numbers go. */
struct panel_ending {
    char *at[4]; /* those of the first tile; NULL past the last column */
    int tile_bytes;
    enum dtype type;
    int row, rows; /* the first, counted from the member's first; and how many that has */
    float biases[2];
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
                       8 * size * (out.type == DTYPE_F32 ? out.stride : SLAB),
                       out.type,
                       row - own.first_row,
                       own.end_row - own.first_row,
                       {}};
    if (panel >= m.panels)
        return to;
    const size_t place = ((size_t)own.index * m.panels + panel) * PANEL_COLUMNS + lane / 4;
    UNROLL
    for (int i = 0; m.biases && i < 2; i++)
        to.biases[i] = m.biases[place + 8 * i];
    UNROLL
    for (int i = 0; i < 4; i++) {
        if (column + i / 2 * 8 < columns && (i < 2 || !is_gated))
            to.at[i] =
                (char *)out.data + size * view_index(out, row + i % 2, first + column + i / 2 * 8);
    }
    return to;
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
    if (!to.at[2 * HALF])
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
template <enum dtype TYPE, int TILES>
DEVICE void end_panel(const product_args &args, float (&sums)[TILES][4], const panel_ending &to)
{
    const bool is_gated = args.matrix.gated && !args.is_bare;
    const enum activation activation = args.is_bare ? ACTIVATION_NONE : args.activation;
    if (args.matrix.biases && !args.is_bare) {
        UNROLL
        for (int i = 0; i < 4 * TILES; i++)
            sums[i / 4][i % 4] += to.biases[i % 4 / 2];
    }

    activate_column<0>(activation, sums);
    if (is_gated) {
        UNROLL
        for (int i = 0; i < 2 * TILES; i++)
            sums[i / 2][i % 2] *= sums[i / 2][2 + i % 2];
    } else {
        activate_column<1>(activation, sums);
    }
    end_column<0, TYPE>(to, sums);
    end_column<1, TYPE>(to, sums);
}
