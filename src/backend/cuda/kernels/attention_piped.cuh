/* Broad attention on Hopper. Four warps only copy, and run ahead even into the next task. Two
 * groups of four multiply, and take turns at the softmax, so that one's covers the other's
 * products. */
#pragma once

#include "backend/cuda/kernels/attention_softmax.cuh"

enum {
    GROUP_WARPS = 4,
    GROUPS = BROAD_WARPS / GROUP_WARPS,
    COPIER_REGISTERS = 56,
    GROUP_REGISTERS = 224,
};

/* Operands on their way from the copiers to the groups. The nth take stage n % PIPE_STAGES. */
struct pipe {
    uint64_t filled[PIPE_STAGES], emptied[PIPE_STAGES];
};

template <class S> struct piped_memory {
    char queries[PIPE_STAGES][S::QUERY_BYTES];
    char keys[PIPE_STAGES][S::TILE_BYTES], values[PIPE_STAGES][S::TILE_BYTES];
    float2 scales[PIPE_STAGES][S::KEYS]; /* which go with the keys */
    pipe query_pipe, key_pipe, value_pipe;
    uint64_t turns[GROUPS];
};

/* How many of each a warp has dealt with. */
struct progress {
    unsigned tasks, tiles;
};

DEVICE void pipe_init(pipe &p)
{
    for (int stage = 0; stage < PIPE_STAGES; stage++) {
        barrier_init(&p.filled[stage], COPYING_WARPS * WARP);
        barrier_init(&p.emptied[stage], BROAD_WARPS * WARP);
    }
}

DEVICE void wait_for_room(pipe &p, unsigned n)
{
    barrier_wait(&p.emptied[n % PIPE_STAGES], (n / PIPE_STAGES + 1) % 2);
}

DEVICE void wait_for_operands(pipe &p, unsigned n)
{
    barrier_wait(&p.filled[n % PIPE_STAGES], n / PIPE_STAGES % 2);
}

DEVICE void arrive_as_warp(uint64_t *barrier)
{
    __syncwarp();
    if (threadIdx.x % WARP == 0)
        barrier_arrive(barrier);
}

/* Every lane arrives, since compute-sanitizer does not let one speak for its warp. */
DEVICE void release(pipe &p, unsigned n)
{
    barrier_arrive(&p.emptied[n % PIPE_STAGES]);
}

/* Codes are passed on only once they are widened, which is done while the next are on their way. */
template <class S> DEVICE void send(pipe &p, unsigned n)
{
    if (S::IS_FP8)
        copy_commit();
    else
        barrier_arrive_after_copies(&p.filled[n % PIPE_STAGES]);
}

template <class S, int PENDING> DEVICE void pass_on_values(piped_memory<S> &memory, unsigned n)
{
    copy_wait<PENDING>();
    widen_tile<S>(memory.values[n % PIPE_STAGES]);
    barrier_arrive(&memory.value_pipe.filled[n % PIPE_STAGES]);
}

template <class S>
DEVICE void copy_task(const attention_args &args, const attention_task &task, int kv_head,
                      piped_memory<S> &memory, progress &done)
{
    const gpu_cache &cache = args.cache;
    key_tile<S> tile = find_tile<S>(cache, task, kv_head, first_tile_of<S>(task));
    wait_for_room(memory.query_pipe, done.tasks);
    copy_queries<S>(args, task, kv_head, memory.queries[done.tasks % PIPE_STAGES]);
    barrier_arrive_after_copies(&memory.query_pipe.filled[done.tasks++ % PIPE_STAGES]);

    for (; tile.first_key < task.end_key; done.tiles++) {
        const unsigned n = done.tiles, stage = n % PIPE_STAGES;
        wait_for_room(memory.key_pipe, n);
        copy_tile(cache, task, tile, 0, memory.keys[stage]);
        send<S>(memory.key_pipe, n);
        if (S::IS_FP8 && tile.first_key > task.first_key)
            pass_on_values<S, 1>(memory, n - 1);

        wait_for_room(memory.value_pipe, n);
        copy_tile(cache, task, tile, cache.values_at, memory.values[stage]);
        send<S>(memory.value_pipe, n);
        if (S::IS_FP8) {
            copy_wait<1>();
            widen_keys(cache, task, tile, memory.keys[stage], memory.scales[stage]);
            barrier_arrive(&memory.key_pipe.filled[stage]);
        }
        tile = find_tile<S>(cache, task, kv_head, tile.first_key + S::KEYS);
    }
    if (S::IS_FP8)
        pass_on_values<S, 0>(memory, done.tiles - 1);
}

template <class S>
DEVICE void score_in_group(tile_scores<S> &scores, piped_memory<S> &memory, progress done)
{
    uint32_t q[S::SIZE / 16][4];
    UNROLL
    for (int step = 0; step < S::SIZE / 16; step++)
        load_queries<S>(q[step], memory.queries[done.tasks % PIPE_STAGES], step / SLAB_STEPS,
                        step % SLAB_STEPS);
    const char *keys = memory.keys[done.tiles % PIPE_STAGES];
    wait_for_operands(memory.key_pipe, done.tiles);
    group_publish();
    group_fence();
    UNROLL
    for (int step = 0; step < S::SIZE / 16; step++)
        group_mma<S::TYPE>(scores.at, q[step], keys + piece_offset<S::KEYS>(0, 2 * step));
    group_finish(scores.at);
}

template <class S>
DEVICE void weigh_in_group(const attention_args &args, tile_scores<S> &scores, mixture<S> &span,
                           const float2 *scales, tile_weights<S> &weights)
{
    float maxima[2];
    find_maxima(scores, maxima);
    raise_peaks(span, maxima, args.scale);
    weigh_scores(scores, span.rows, args.scale, scales, weights);
}

/* A tile is a whole span. */
template <class S>
DEVICE void attend_in_group(const attention_args &args, const lane_rows &rows, int first_key,
                            piped_memory<S> &memory, progress done, mixture<S> &total)
{
    const unsigned n = done.tiles, stage = n % PIPE_STAGES;
    const unsigned group = team_index<S>() / GROUP_WARPS;
    tile_scores<S> scores = {};
    score_in_group(scores, memory, done);
    if (!S::IS_FP8)
        release(memory.key_pipe, n);

    mixture<S> span = empty_mixture<S>();
    tile_weights<S> weights;
    barrier_wait(&memory.turns[group], (n + group + 1) % 2);
    apply_key_scales(scores, memory.scales[stage]);
    adjust_scores(args, rows, first_key, scores);
    weigh_in_group(args, scores, span, memory.scales[stage], weights);
    if (S::IS_FP8)
        release(memory.key_pipe, n);

    wait_for_operands(memory.value_pipe, n);
    group_publish();
    arrive_as_warp(&memory.turns[group ^ 1]);
    group_fence();
    UNROLL
    for (int step = 0; step < S::KEYS / 16; step++)
        group_mma_transposed<S::TYPE>(span.values, weights.at[step],
                                      memory.values[stage] + 16 * step * SLAB_BYTES,
                                      S::KEYS * SLAB_BYTES);
    add_sums(span, weights);
    const fold_factors factors[2] = {fold_softmax(total.rows[0], span.rows[0]),
                                     fold_softmax(total.rows[1], span.rows[1])};
    group_finish(span.values);
    release(memory.value_pipe, n);
    fold_values(total, span, factors);
}

template <class S>
DEVICE void compute_task(const attention_args &args, const attention_task &task, int kv_head,
                         piped_memory<S> &memory, progress &done)
{
    const lane_rows rows = find_rows<S>(args, task, kv_head);
    mixture<S> total = empty_mixture<S>();
    wait_for_operands(memory.query_pipe, done.tasks);
    for (int key = first_tile_of<S>(task); key < task.end_key; key += S::KEYS, done.tiles++)
        attend_in_group(args, rows, key, memory, done, total);
    release(memory.query_pipe, done.tasks++);
    write_rows(args, task, rows, total);
}

template <class S> DEVICE void attend_piped(const attention_args &args)
{
    static_assert(sizeof(piped_memory<S>) <= PIPED_SHARED_BYTES(S::SIZE) && S::SPAN == S::KEYS);
    piped_memory<S> &memory = *(piped_memory<S> *)shared_memory();
    if (threadIdx.x == 0) {
        pipe_init(memory.query_pipe);
        pipe_init(memory.key_pipe);
        pipe_init(memory.value_pipe);
        for (int group = 0; group < GROUPS; group++)
            barrier_init(&memory.turns[group], GROUP_WARPS);
    }
    __syncthreads();
    grid_follow();

    progress done = {0, 0};
    if (__shfl_sync(ALL_LANES, warp_index<S>(), 0) < COPYING_WARPS) {
        registers_lower<COPIER_REGISTERS>();
        for_each_task(args, [&](const attention_task &task, int kv_head) {
            copy_task(args, task, kv_head, memory, done);
        });
        copy_commit();
        copy_wait<0>();
    } else {
        registers_raise<GROUP_REGISTERS>();
        for_each_task(args, [&](const attention_task &task, int kv_head) {
            compute_task(args, task, kv_head, memory, done);
        });
    }
}
