/* The ops in which each number of a row is made alone. */
#include "backend/cuda/kernels/rows.h"

#include "backend/cuda/kernels/common.cuh"

DEVICE float combine(const rows_args &args, float x, float y)
{
    switch (args.kind) {
    case OP_ADD:
        return x + y * args.factor;
    case OP_SCALE:
        return x * args.factor;
    case OP_CLAMP:
        return x < -args.factor ? -args.factor : x > args.factor ? args.factor : x;
    case OP_ACTIVATE:
        return activate(args.activation, x);
    case OP_GATE:
        return activate(args.activation, x) * y;
    default:
        return x;
    }
}

/* Rows are padded, so the last four may pass the width. */
KERNEL(rows_combine, rows_args, ROW_THREADS, 4)
{
    grid_follow();
    const int row = blockIdx.x, column = 4 * (blockIdx.y * ROW_THREADS + threadIdx.x);
    if (column >= args.out.width)
        return;
    const int source = args.kind == OP_SELECT ? args.step.outputs[row].row : row;
    const float4 x = *(const float4 *)(view_row(args.x, source) + column);
    const float4 y = args.y.data ? *(const float4 *)(view_row(args.y, row) + column) : x;
    view_set4(args.out, row, column,
              make_float4(combine(args, x.x, y.x), combine(args, x.y, y.y), combine(args, x.z, y.z),
                          combine(args, x.w, y.w)));
}

DEVICE float angle(const rows_args &args, int row, int column)
{
    const step_token &token = args.step.tokens[row];
    const int half = args.out.width / 2, i = column % half;
    const int by_width = half - args.spatial[1], by_height = by_width - args.spatial[0];
    const int offset = i < by_height ? 0 : token.offsets[i >= by_width];
    const float turn = (float)(token.position + offset) * args.frequencies[i];
    return (column < half ? cosf(turn) : sinf(turn)) * args.factor;
}

/* Rounded where transformers rounds. */
DEVICE float sinusoid(const rows_args &args, int row, int column)
{
    const int half = args.out.width / 2;
    const float fall = (float)(-9.210340371976184 / (half - 1)); /* log(10000) */
    const float frequency = (float)exp((double)(fall * (float)(column % half)));
    const float turn = (float)args.step.tokens[row].position * frequency;
    return column < half ? sinf(turn) : cosf(turn);
}

DEVICE float concatenated(const rows_args &args, int row, int column)
{
    const int x_size = args.x.width / args.heads, y_size = args.y.width / args.heads;
    const int head = column / (x_size + y_size), i = column % (x_size + y_size);
    return i < x_size ? view_row(args.x, row)[head * x_size + i]
                      : view_row(args.y, row)[head * y_size + i - x_size];
}

DEVICE columns rows_of(const step_chunk &chunk, enum row_space space)
{
    if (space == ROWS_TOKENS)
        return {chunk.first_token, chunk.token_count};
    if (space == ROWS_OUTPUTS)
        return {chunk.first_output, chunk.output_count};
    return {chunk.first_given, chunk.given_count};
}

DEVICE float regrouped(const rows_args &args, int row, int column)
{
    int low = 0;
    for (int high = args.chunks; high - low > 1;) {
        const int middle = (low + high) / 2;
        (rows_of(args.step.chunks[middle], args.out_rows).first <= row ? low : high) = middle;
    }
    const regrouping &how = args.regrouping;
    const columns old = rows_of(args.step.chunks[low], args.x_rows);
    const int first =
        how.first + (row - rows_of(args.step.chunks[low], args.out_rows).first) * how.step;

    if (how.way == regrouping::REGROUP_AVERAGE) {
        float mean = 0;
        for (int index = max(first, 0); index < min(first + how.count, old.count); index++)
            mean += view_row(args.x, old.first + index)[column] / (float)how.count;
        return mean;
    }
    const bool joins = how.way == regrouping::REGROUP_JOIN;
    const int index = first + (joins ? column / args.x.width : column % how.count);
    const int at = joins ? column % args.x.width : column / how.count;
    return index >= 0 && index < old.count ? view_row(args.x, old.first + index)[at] : 0;
}

DEVICE float make(const rows_args &args, int row, int column)
{
    switch (args.kind) {
    case OP_ANGLES:
        return angle(args, row, column);
    case OP_SINUSOIDS:
        return sinusoid(args, row, column);
    case OP_CONCATENATE:
        return concatenated(args, row, column);
    case OP_REGROUP:
        return regrouped(args, row, column);
    default:
        return args.step.given[(size_t)row * args.step.given_width + column];
    }
}

KERNEL(rows_make, rows_args, ROW_THREADS, 2)
{
    grid_follow();
    const int row = blockIdx.x, first = 4 * blockIdx.y * ROW_THREADS;
    const int end = min(first + 4 * ROW_THREADS, args.out.width);
    NO_UNROLL
    for (int column = first + threadIdx.x; column < end; column += ROW_THREADS)
        view_row(args.out, row)[column] = make(args, row, column);
}

/* The totals take a sequence's tokens one by one, so it makes no difference how steps cut it. */
KERNEL(rows_pool, pool_args, ROW_THREADS, 2)
{
    grid_follow();
    const step_chunk chunk = args.step.chunks[blockIdx.x];
    const enum pooling_mode mode = args.modes[blockIdx.z];
    const int column = blockIdx.y * ROW_THREADS + threadIdx.x;
    const int out_column = blockIdx.z * args.x.width + column;
    if (column >= args.x.width)
        return;

    float *kept = args.totals + (size_t)chunk.slot * args.out.width + out_column;
    float total = chunk.past > chunk.unpooled ? *kept : mode == POOL_MAX ? -INFINITY : 0;
    const int end = chunk.past + chunk.token_count;
    const int last = mode == POOL_FIRST ? min(chunk.unpooled, end - 1) : end - 1;
    for (int index = max(mode == POOL_LAST ? last : chunk.past, chunk.unpooled); index <= last;
         index++) {
        const float x = view_row(args.x, chunk.first_token + index - chunk.past)[column];
        if (mode == POOL_LAST || (mode == POOL_MAX && (x > total || x != x)))
            total = x;
        else if (mode != POOL_MAX)
            total += x * (mode == POOL_WEIGHTED_MEAN ? (float)(index + 1) : 1);
    }
    *kept = total;

    const double count = end - chunk.unpooled;
    const float divisor = mode == POOL_WEIGHTED_MEAN
                              ? (float)(count * (chunk.unpooled + 1 + end) / 2)
                          : mode == POOL_ROOT_MEAN ? sqrtf((float)count)
                          : mode == POOL_MEAN      ? (float)count
                                                   : 1;
    if (chunk.output_count > 0)
        view_row(args.out, chunk.first_output)[out_column] = total / divisor;
}
