/* Reads rows of tables, which lie as the columns of a matrix. */
#include "backend/cuda/kernels/adapter.cuh"
#include "backend/cuda/kernels/rows.h"

DEVICE int index_of(const lookup_args &args, const step_token &token)
{
    if (args.kind != OP_EMBED_TOKENS)
        return args.kind == OP_EMBED_POSITIONS ? token.position : token.type;
    return token.token == TOKEN_PENDING ? args.step.last_drawn[args.step.chunks[token.chunk].slot]
                                        : token.token;
}

KERNEL(lookup_rows, lookup_args, ROW_THREADS, 4)
{
    grid_follow();
    const int row = blockIdx.x, at = blockIdx.y * ROW_THREADS + threadIdx.x;
    if (at >= args.out.width)
        return;
    const step_token &token = args.step.tokens[row];
    const int column = args.table.order ? args.table.order[at] : at;
    const int index = index_of(args, token), own = index - args.own.first;

    float value = 0;
    if (index == TOKEN_GIVEN && args.takes_given)
        value = args.step.given[(size_t)token.given * args.step.given_width + column];
    else if (own >= 0 && own < args.own.count)
        value = matrix_get(args.table, 0, own, at);

    const gpu_deltas *deltas = deltas_of(args.seating, row);
    if (deltas && own >= 0 && (own < args.own.count || args.takes_added) &&
        index < deltas->parts[0].columns) {
        const gpu_delta &delta = deltas->parts[0];
        value = adapt_entry(delta, index, column, value) * (delta.gain ? delta.gain[column] : 1);
    }
    view_row(args.out, row)[column] = value;
}
