/* Ends a warp's sums straight from the tensor cores' registers, with the bits of `end_sums`. The
 * tensor cores are idle meanwhile, so whatever can be is worked out once for the whole panel.
 *
 * Of each tile of 8 rows a lane has two neighbouring rows, in two columns that lie 8 apart. */
#pragma once

#include "backend/cuda/kernels/product_ending.cuh"

/* Where a lane's numbers go. */
struct panel_ending {
    char *at[4]; /* those of the next tile; NULL past the last column */
    int tile_bytes;
    enum dtype type;
    int row, rows; /* the next, counted from the member's first; and how many that has */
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

/* Of the first COUNT in each tile. The rare activations take turns at one copy of their code. */
template <int COUNT, int TILES>
DEVICE void activate_tiles(enum activation activation, float (&x)[TILES][4])
{
    if (is_swish(activation)) {
        UNROLL
        for (int i = 0; i < COUNT * TILES; i++)
            x[i / COUNT][i % COUNT] = swish(activation, x[i / COUNT][i % COUNT]);
        return;
    }
    NO_UNROLL
    for (int turn = 0; turn < COUNT; turn++) {
        UNROLL
        for (int tile = 0; tile < TILES; tile++) {
            const float first = activate(activation, x[tile][0]);
            UNROLL
            for (int i = 1; i < COUNT; i++)
                x[tile][i - 1] = x[tile][i];
            x[tile][COUNT - 1] = first;
        }
    }
}

template <int TILES> DEVICE void store_tiles(panel_ending &to, const float (&x)[TILES][4])
{
    const auto is_wanted = [&](int i) {
        return to.at[i % 4] && (unsigned)(to.row + i / 4 * 8 + i % 2) < (unsigned)to.rows;
    };
    const auto place = [&](int i) { return to.at[i % 4] + (size_t)(i / 4) * to.tile_bytes; };
    if (to.type == DTYPE_F32) {
        UNROLL
        for (int i = 0; i < 4 * TILES; i++) {
            if (is_wanted(i))
                *(float *)place(i) = x[i / 4][i % 4];
        }
    } else {
        UNROLL
        for (int i = 0; i < 4 * TILES; i += 2) {
            const uint32_t pair = narrow_pair_to(to.type, x[i / 4][i % 4], x[i / 4][i % 4 + 1]);
            if (is_wanted(i))
                *(uint16_t *)place(i) = (uint16_t)pair;
            if (is_wanted(i + 1))
                *(uint16_t *)place(i + 1) = (uint16_t)(pair >> 16);
        }
    }

    to.row += 8 * TILES;
    UNROLL
    for (int i = 0; i < 4; i++)
        to.at[i] += to.at[i] ? (size_t)TILES * to.tile_bytes : 0;
}

/* Registers have no index, so each turn of the loop picks its own by comparing. */
template <int TILES>
DEVICE void end_panel(const product_args &args, const float (&sums)[TILES][4], panel_ending to)
{
    constexpr int TOGETHER = TILES > 8 ? 4 : TILES > 1 ? 2 : 1;
    const gpu_matrix &m = args.matrix;
    const bool has_bias = m.biases && !args.is_bare;
    NO_UNROLL
    for (int first = 0; first < TILES && to.row < to.rows; first += TOGETHER) {
        float x[TOGETHER][4] = {};
        UNROLL
        for (int known = 0; known < TILES; known += TOGETHER) {
            if (known != first)
                continue;
            UNROLL
            for (int i = 0; i < 4 * TOGETHER; i++)
                x[i / 4][i % 4] = sums[known + i / 4][i % 4];
        }
        UNROLL
        for (int i = 0; has_bias && i < 4 * TOGETHER; i++)
            x[i / 4][i % 4] += to.biases[i % 4 / 2];

        if (m.gated && !args.is_bare) {
            activate_tiles<2>(args.activation, x);
            UNROLL
            for (int i = 0; i < 2 * TOGETHER; i++)
                x[i / 2][i % 2] *= x[i / 2][2 + i % 2];
        } else if (args.activation != ACTIVATION_NONE && !args.is_bare) {
            activate_tiles<4>(args.activation, x);
        }
        store_tiles(to, x);
    }
}
