/* What attention's kernels share: which keys a row sees, what changes a score, and the one way in
 * which partial results are folded and finished. */
#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/cache.cuh"

/* The peak of no scores. It is finite, so that folding nothing into nothing gives nothing. */
#define NO_PEAK (-1e30f)

/* Of the softmax over some keys: weights are 2^(scaled score - peak), and add up to `sum`. */
struct softmax {
    float peak, sum;
};

struct fold_factors {
    float total, part;
};

struct query_row {
    int token; /* within the chunk */
    int head;
    int position;
    int first_key, end_key; /* that it sees */
};

/* A row past the task's end stands for its last. */
DEVICE query_row find_row(const attention_args &args, const attention_task &task, int kv_head,
                          int row)
{
    const unsigned index = task.first_row + MIN_OF(row, task.rows - 1), group = args.group;
    query_row found;
    found.token = index / group;
    found.head = kv_head * group + index % group;
    found.position = task.past + found.token;
    found.first_key = args.window ? MAX_OF(found.position + 1 - args.window, 0) : 0;
    found.end_key = args.is_causal ? found.position + 1 : task.end_key;
    return found;
}

/* In numbers. */
DEVICE size_t query_start(const attention_args &args, const attention_task &task,
                          const query_row &row)
{
    return ((size_t)(task.first_token + row.token) * args.out.heads + row.head) *
           args.cache.padded_size;
}

DEVICE bool row_sees(const query_row &row, int key)
{
    return key >= row.first_key && key < row.end_key;
}

DEVICE bool task_has(const attention_task &task, int key)
{
    return key >= task.first_key && key < task.end_key;
}

/* The bias counts back from the query, so it is most exact on the near keys that carry weight. */
DEVICE float tilt_score(float score, float slope, const query_row &row, int key)
{
    return fmaf(slope, (float)(key - row.position), score);
}

DEVICE float bias_score(float score, const attention_args &args, const query_row &row, int key)
{
    const float *by_key = args.biases + (2 * row.head + 1) * (size_t)args.context - row.position;
    return score + by_key[MIN_OF(key, row.end_key - 1)];
}

/* `maximum` is of scores that are not scaled yet. It passes over NaN, which spoils the sum. */
DEVICE float raise_peak(float peak, float maximum, float scale)
{
    return fmaxf(peak, maximum * scale);
}

DEVICE float weigh_score(float score, float scale, float peak)
{
    return fast_exp2(fmaf(score, scale, -peak));
}

DEVICE float fold(float total, float part, fold_factors factors)
{
    return fmaf(total, factors.total, part * factors.part);
}

/* If either side has no keys, these leave the other's bits as they are. */
DEVICE fold_factors factors_of(float total_peak, float part_peak)
{
    const float peak = fmaxf(total_peak, part_peak);
    return {fast_exp2(total_peak - peak), fast_exp2(part_peak - peak)};
}

/* Returns the factors with which the weighted values must follow. */
DEVICE fold_factors fold_softmax(softmax &total, softmax part)
{
    const fold_factors factors = factors_of(total.peak, part.peak);
    total = {fmaxf(total.peak, part.peak), fold(total.sum, part.sum, factors)};
    return factors;
}

DEVICE float *partial_row(const attention_output &out, int partial, int head)
{
    return out.partials + ((size_t)partial * out.heads + head) * (out.padded_size + PARTIAL_EXTRA);
}

/* Where one row's result goes: to a partial result if there is one, or else to the output. */
struct destination {
    float *partial;
    int token, first_column;
    float factor;
};

DEVICE destination final_destination(const attention_output &out, int token, int head, float sum)
{
    return {NULL, token, head * out.size, fast_reciprocal(sum)};
}

/* Adding zero drops the sign of a zero, which masked keys could change. */
DEVICE float finish(const destination &to, float mixed)
{
    return fmaf(mixed, to.factor, 0);
}

/* One of the threads that share the row also notes a partial result's softmax. */
DEVICE destination open_destination(const attention_output &out, const attention_task &task,
                                    const query_row &row, softmax total, bool notes)
{
    if (task.partial == NO_PARTIAL)
        return final_destination(out, task.first_token + row.token, row.head, total.sum);
    float *partial = partial_row(out, task.partial + row.token, row.head);
    if (notes)
        *(float2 *)(partial + out.padded_size) = make_float2(total.peak, total.sum);
    return {partial, 0, 0, 0};
}

/* A thread's columns of a row: COUNT pairs, `step` apart from an even one on. */
template <int COUNT> struct row_pairs {
    int first, step;
    float2 at[COUNT];
};

template <int COUNT, typename F>
DEVICE void for_each_pair(const row_pairs<COUNT> &pairs, int size, F f)
{
    UNROLL
    for (int j = 0; j < COUNT; j++) {
        if (pairs.first + j * pairs.step < size)
            f(pairs.first + j * pairs.step, pairs.at[j]);
    }
}

template <enum dtype TYPE, int COUNT>
DEVICE void set_pairs(const attention_output &out, const destination &to,
                      const row_pairs<COUNT> &pairs)
{
    view typed = out.view;
    typed.type = TYPE;
    for_each_pair(pairs, out.size, [&](int column, float2 pair) {
        view_set2(typed, to.token, to.first_column + column, pair.x, pair.y);
    });
}

/* Each branch is a straight run of stores. */
template <int COUNT>
DEVICE void write_pairs(const attention_output &out, const destination &to, row_pairs<COUNT> pairs)
{
    if (to.partial) {
        for_each_pair(pairs, out.size,
                      [&](int column, float2 pair) { *(float2 *)(to.partial + column) = pair; });
        return;
    }
    UNROLL
    for (int j = 0; j < COUNT; j++)
        pairs.at[j] = make_float2(finish(to, pairs.at[j].x), finish(to, pairs.at[j].y));

    if (out.size % 2 != 0) {
        for_each_pair(pairs, out.size, [&](int column, float2 pair) {
            NO_UNROLL
            for (int i = 0; i < MIN_OF(out.size - column, 2); i++)
                view_set(out.view, to.token, to.first_column + column + i, i ? pair.y : pair.x);
        });
    } else if (out.view.type == DTYPE_BF16) {
        set_pairs<DTYPE_BF16>(out, to, pairs);
    } else if (out.view.type == DTYPE_F16) {
        set_pairs<DTYPE_F16>(out, to, pairs);
    } else {
        set_pairs<DTYPE_F32>(out, to, pairs);
    }
}

/* Calls `attend(task, kv_head)` for this block's share. The tasks get shorter, so the blocks take
 * their turns forwards and backwards. */
template <typename F> DEVICE void for_each_task(const attention_args &args, F attend)
{
    const unsigned kv_heads = args.kv_heads, count = *args.task_count * kv_heads;
    for (unsigned first = 0, turn = blockIdx.x; first + turn < count;
         first += gridDim.x, turn = gridDim.x - 1 - turn) {
        const attention_task task = args.tasks[(first + turn) / kv_heads];
        attend(task, (first + turn) % kv_heads);
    }
}

/* The same as a whole kernel, in which `attend` must call grid_wait. A block without tasks leaves
 * at once, to make room for the next kernel; but one must stay, or that would not wait for the
 * last. */
template <typename F> DEVICE void run_tasks(const attention_args &args, F attend)
{
    grid_release();
    for_each_task(args, [&](const attention_task &task, int kv_head) {
        attend(task, kv_head);
        __syncthreads();
    });
    if (blockIdx.x == 0)
        grid_wait();
}
