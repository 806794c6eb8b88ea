/* Attention in float32, without tensor cores, for any cache and any size of head. Each score and
 * each weighted value is one chain of fused multiply-adds. A thread scores one key of a span for
 * all the rows; then each warp weighs and mixes four of them. */
#include "backend/cuda/kernels/attention.cuh"

enum {
    THREADS = SLIM_WARPS * WARP,
    OWN_ROWS = WARP_ROWS / SLIM_WARPS,
    LANE_KEYS = PLAIN_SPAN / WARP,
    RUN = 16, /* keys in consecutive slots */
};

static_assert((int)THREADS == PLAIN_SPAN && OWN_ROWS == 4, "a thread has one key, or one float4");

/* A block's task, and its shared memory. */
struct plain_task {
    attention_task task;
    int kv_head;
    float *queries, *totals; /* [WARP_ROWS][padded_size] */
    float4 *weights;         /* [SLIM_WARPS][PLAIN_SPAN]: a key's, for the rows of a warp */
};

/* An FP8 cache's come over FP8_TO_HALF, as its scales expect. */
DEVICE float2 cached_pair(const gpu_cache &cache, const char *head, int i)
{
    if (cache.is_fp8) {
        const uint32_t codes = *(const uint16_t *)(head + i);
        const float shrink = 1.0f / (float)FP8_TO_HALF;
        return make_float2(widen_fp8(codes & 0xff) * shrink, widen_fp8(codes >> 8) * shrink);
    }
    if (cache.type == DTYPE_F32)
        return *(const float2 *)(head + 4 * i);
    const uint32_t pair = *(const uint32_t *)(head + 2 * i);
    return make_float2(widen(cache.type, (uint16_t)pair),
                       widen(cache.type, (uint16_t)(pair >> 16)));
}

DEVICE char *entry_of(const gpu_cache &cache, const plain_task &at, int key)
{
    return cache_entry(cache, at.kv_head, cache_slot(cache, cache_find(cache, at.task.table, key)));
}

DEVICE int own_row(int r)
{
    return threadIdx.x / WARP * OWN_ROWS + r;
}

DEVICE void start_rows(const attention_args &args, const plain_task &at)
{
    const int size = args.cache.padded_size;
    for (int r = 0; r < OWN_ROWS; r++) {
        const query_row row = find_row(args, at.task, at.kv_head, own_row(r));
        const float *query = (const float *)args.queries + query_start(args, at.task, row);
        for (int i = threadIdx.x % WARP; i < size; i += WARP) {
            at.queries[own_row(r) * size + i] = query[i];
            at.totals[own_row(r) * size + i] = 0;
        }
    }
}

/* Adds the products of the next HEAD_PADDING dimensions to the scores of four rows. */
DEVICE void add_products(float (&scores)[OWN_ROWS], const float *queries, int stride,
                         const float2 (&k)[HEAD_PADDING / 2])
{
    UNROLL
    for (int i = 0; i < HEAD_PADDING / 2; i += 2) {
        UNROLL
        for (int r = 0; r < OWN_ROWS; r++) {
            const float4 q = *(const float4 *)(queries + r * stride + 2 * i);
            scores[r] = fmaf(q.y, k[i].y, fmaf(q.x, k[i].x, scores[r]));
            scores[r] = fmaf(q.w, k[i + 1].y, fmaf(q.z, k[i + 1].x, scores[r]));
        }
    }
}

DEVICE void score_key(const attention_args &args, const plain_task &at, int key)
{
    const gpu_cache &cache = args.cache;
    const int size = cache.padded_size;
    char *entry = entry_of(cache, at, key);
    float scores[SLIM_WARPS][OWN_ROWS] = {};
    for (int first = 0; first < size; first += HEAD_PADDING) {
        float2 k[HEAD_PADDING / 2];
        UNROLL
        for (int i = 0; i < HEAD_PADDING / 2; i++)
            k[i] = cached_pair(cache, entry, first + 2 * i);
        UNROLL
        for (int warp = 0; warp < SLIM_WARPS; warp++) {
            if (warp * OWN_ROWS < at.task.rows)
                add_products(scores[warp], at.queries + warp * OWN_ROWS * size + first, size, k);
        }
    }

    const float scale = cache.is_fp8 ? cache_scales(cache, entry)->x : 1;
    UNROLL
    for (int warp = 0; warp < SLIM_WARPS; warp++)
        at.weights[warp * PLAIN_SPAN + threadIdx.x] =
            make_float4(scores[warp][0] * scale, scores[warp][1] * scale, scores[warp][2] * scale,
                        scores[warp][3] * scale);
}

DEVICE float adjust_score(const attention_args &args, const query_row &row, int key, float score)
{
    if (args.cap > 0)
        score = args.cap * tanhf(score / args.cap);
    if (args.slopes)
        score = tilt_score(score, args.slopes[row.head], row, key);
    return args.biases ? bias_score(score, args, row, key) : score;
}

/* Turns the scores of one of this warp's rows into weights. */
DEVICE softmax weigh_row(const attention_args &args, const plain_task &at, int first_key, int r)
{
    const query_row row = find_row(args, at.task, at.kv_head, own_row(r));
    float *weights = (float *)(at.weights + threadIdx.x / WARP * PLAIN_SPAN) + r;
    float scores[LANE_KEYS], maximum = -INFINITY;
    UNROLL
    for (int j = 0; j < LANE_KEYS; j++) {
        const int i = j * WARP + threadIdx.x % WARP;
        scores[j] = row_sees(row, first_key + i)
                        ? adjust_score(args, row, first_key + i, weights[i * OWN_ROWS])
                        : -INFINITY;
        maximum = fmaxf(maximum, scores[j]);
    }

    softmax span = {raise_peak(NO_PEAK, warp_max(maximum), args.scale), 0};
    UNROLL
    for (int j = 0; j < LANE_KEYS; j++) {
        const int i = j * WARP + threadIdx.x % WARP;
        float weight = weigh_score(scores[j], args.scale, span.peak);
        span.sum += weight;
        if (args.cache.is_fp8 && row_sees(row, first_key + i))
            weight *= cache_scales(args.cache, entry_of(args.cache, at, first_key + i))->y;
        weights[i * OWN_ROWS] = weight;
    }
    span.sum = warp_sum(span.sum);
    return span;
}

/* Weighs two columns of a span's values, for this warp's rows. */
DEVICE void mix_pair(const gpu_cache &cache, const plain_task &at, int first_key, int column,
                     float2 (&mixed)[OWN_ROWS])
{
    const float4 *weights = at.weights + threadIdx.x / WARP * PLAIN_SPAN;
    const int end = MIN_OF(first_key + PLAIN_SPAN, at.task.end_key);
    for (int run = MAX_OF(first_key, at.task.first_key / RUN * RUN); run < end; run += RUN) {
        const char *values = entry_of(cache, at, run) + cache.values_at;
        float2 v[RUN];
        UNROLL
        for (int i = 0; i < RUN; i++)
            v[i] = task_has(at.task, run + i)
                       ? cached_pair(cache, values + i * cache.entry_bytes, column)
                       : make_float2(0, 0);
        UNROLL
        for (int i = 0; i < RUN; i++) {
            const float4 four = weights[run - first_key + i];
            const float by_row[OWN_ROWS] = {four.x, four.y, four.z, four.w};
            UNROLL
            for (int r = 0; r < OWN_ROWS; r++)
                mixed[r] = make_float2(fmaf(by_row[r], v[i].x, mixed[r].x),
                                       fmaf(by_row[r], v[i].y, mixed[r].y));
        }
    }
}

DEVICE float2 &total_pair(const attention_args &args, const plain_task &at, int r, int column)
{
    return *(float2 *)(at.totals + own_row(r) * args.cache.padded_size + column);
}

DEVICE void fold_span(const attention_args &args, const plain_task &at, int first_key,
                      softmax (&totals)[OWN_ROWS])
{
    fold_factors factors[OWN_ROWS];
    UNROLL
    for (int r = 0; r < OWN_ROWS; r++)
        factors[r] = fold_softmax(totals[r], weigh_row(args, at, first_key, r));
    __syncwarp();

    for (int column = threadIdx.x % WARP * 2; column < args.out.size; column += 2 * WARP) {
        float2 mixed[OWN_ROWS] = {};
        mix_pair(args.cache, at, first_key, column, mixed);
        UNROLL
        for (int r = 0; r < OWN_ROWS; r++) {
            float2 &total = total_pair(args, at, r, column);
            total = make_float2(fold(total.x, mixed[r].x, factors[r]),
                                fold(total.y, mixed[r].y, factors[r]));
        }
    }
}

DEVICE void attend_task(const attention_args &args, const attention_task &task, int kv_head)
{
    float *memory = (float *)shared_memory();
    const int floats = WARP_ROWS * args.cache.padded_size;
    const plain_task at = {task, kv_head, memory, memory + floats, (float4 *)(memory + 2 * floats)};
    grid_wait();
    start_rows(args, at);

    softmax totals[OWN_ROWS] = {{NO_PEAK, 0}, {NO_PEAK, 0}, {NO_PEAK, 0}, {NO_PEAK, 0}};
    for (int first_key = task.first_key / PLAIN_SPAN * PLAIN_SPAN; first_key < task.end_key;
         first_key += PLAIN_SPAN) {
        __syncthreads();
        if (task_has(task, first_key + threadIdx.x))
            score_key(args, at, first_key + threadIdx.x);
        __syncthreads();
        if (own_row(0) < task.rows)
            fold_span(args, at, first_key, totals);
    }

    const int first_column = threadIdx.x % WARP * 2;
    UNROLL
    for (int r = 0; r < OWN_ROWS; r++) {
        if (own_row(r) >= task.rows)
            break;
        const query_row row = find_row(args, task, kv_head, own_row(r));
        const destination to = open_destination(args.out, task, row, totals[r], first_column == 0);
        for (int column = first_column; column < args.out.size; column += 2 * WARP)
            write_pairs<1>(args.out, to, {column, 0, {total_pair(args, at, r, column)}});
    }
}

KERNEL(attend_plain, attention_args, THREADS, 3)
{
    run_tasks(args,
              [&](const attention_task &task, int kv_head) { attend_task(args, task, kv_head); });
}
