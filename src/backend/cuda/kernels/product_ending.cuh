/* What every matrix product shares: which rows a block has, and what becomes of its sums. */
#pragma once

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/product.h"

/* One matrix of a bank, or the only one. */
struct member {
    int index;
    int first_row, end_row;
};

/* For experts this reads what an earlier kernel wrote. */
DEVICE member find_member(const product_args &args)
{
    if (!args.chosen)
        return {(int)blockIdx.y, 0, args.input.rows};
    const int expert = args.chosen[blockIdx.y];
    if (expert == NO_EXPERT)
        return {0, 0, 0};
    return {expert, args.first_rows[expert], args.first_rows[expert + 1]};
}

DEVICE int part_of(const gpu_matrix &m, int panel)
{
    if (m.gated)
        return 0;
    return (m.parts > 1 && panel >= m.first_panels[1]) +
           (m.parts > 2 && panel >= m.first_panels[2]);
}

DEVICE float4 add4(float4 x, float4 y)
{
    return make_float4(x.x + y.x, x.y + y.y, x.z + y.z, x.w + y.w);
}

DEVICE float4 activate4(enum activation activation, float4 x)
{
    return make_float4(activate(activation, x.x), activate(activation, x.y),
                       activate(activation, x.z), activate(activation, x.w));
}

/* Writes the first `count` of four. */
DEVICE void put4(const view &out, int row, int column, float4 x, int count)
{
    if (count >= 4 && column % 4 == 0) {
        view_set4(out, row, column, x);
        return;
    }
    NO_UNROLL
    for (int i = 0; i < min(count, 4); i++, x = make_float4(x.y, x.z, x.w, 0))
        view_set(out, row, column + i, x.x);
}

/* The sums of one row at the places from `place` on, and from 8 further on, in the same panel. */
struct eight_sums {
    int member, row, place;
    float4 low, high;
};

DEVICE void end_sums(const product_args &args, eight_sums s)
{
    const gpu_matrix &m = args.matrix;
    const int head = args.by_heads ? s.member : 0;
    if (args.is_bare) {
        float *out = view_row(args.outputs[0], s.row) + head * m.panels * PANEL_COLUMNS + s.place;
        *(float4 *)out = s.low;
        *(float4 *)(out + 8) = s.high;
        return;
    }
    if (m.biases) {
        const float *bias = m.biases + (size_t)s.member * m.panels * PANEL_COLUMNS + s.place;
        s.low = add4(s.low, *(const float4 *)bias);
        s.high = add4(s.high, *(const float4 *)(bias + 8));
    }

    const int panel = s.place / PANEL_COLUMNS;
    const int part = part_of(m, panel);
    int column = s.place - (m.gated ? panel * 8 : m.first_panels[part] * PANEL_COLUMNS);
    NO_UNROLL
    for (int half = m.gated; half < 2; half++, column += 8, s.low = s.high) {
        float4 x = activate4(args.activation, s.low);
        if (m.gated)
            x = make_float4(x.x * s.high.x, x.y * s.high.y, x.z * s.high.z, x.w * s.high.w);
        put4(args.outputs[part], s.row, head * m.columns[part] + column, x,
             m.columns[part] - column);
    }
}
