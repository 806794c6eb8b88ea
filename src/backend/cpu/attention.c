/* Paged causal attention, with one arithmetic for prefill and decode.
 *
 * A sequence's keys are cut into spans, counted from its first token. The softmax restarts in each
 * span, and the partial results merge in order. So it makes no difference which thread computes a
 * span, or which other queries share its tile.
 *
 * A query row is one head of one token. The heads that share a KV head are consecutive rows, so
 * even a lone decoding token fills a tile and reads the cache once. */
#include <assert.h>
#include <math.h>

#include "backend/cpu/cache.h"

enum {
    SPAN = 256, /* keys; changing it changes answers' last bits */
    TASK_TILES = 4,
    SCORES_STRIDE = SPAN + PANEL,
};

struct attention_run {
    const struct cpu *cpu;
    const struct op *op;
    struct rows queries, out;
    struct format format;
    int head_size, head_chunks, kv_heads;
    int group;     /* query heads for each KV head */
    int width;     /* of a partial result's outputs */
    int stride;    /* of a partial result */
    int task_rows; /* at most */
    int spans;     /* of the longest sequence */
    float scale;   /* for powers of two */
    float cap;     /* of the scores before they are scaled, or 0 */
};

/* Some query rows of one chunk and one KV head. */
struct task {
    const struct attention_run *run;
    const struct step_chunk *chunk;
    int kv_head;
    struct cached_head cache;
    int first_row, rows, tiles;

    /* The thread's scratch memory. */
    float *scores;  /* [tile rows][SCORES_STRIDE] */
    float *weights; /* the scores' softmax, as a tile */
    float *queries; /* as tiles */
    float *partial; /* [tile rows][stride] */
    float *totals;  /* [rows][stride] */
    float *slopes;  /* [rows]: of ALiBi, for scores that are not scaled yet */
};

struct range {
    int first, end;
};

static size_t lay_out_scratch(struct task *task, float *memory, int head_size)
{
    size_t stride = ROUND_UP(head_size, PANEL) + PARTIAL_EXTRA;
    struct region region = {(char *)memory};
    const size_t row = MAX_TILE_ROWS * sizeof(float);
    task->scores = region_take(&region, SCORES_STRIDE, row);
    task->weights = region_take(&region, SPAN, row);
    task->queries = region_take(&region, TASK_TILES * stride, row);
    task->partial = region_take(&region, stride, row);
    task->totals = region_take(&region, TASK_TILES * stride, row);
    task->slopes = region_take(&region, TASK_TILES, row);
    return region.size / sizeof(float);
}

void attention_lay_out(struct cpu *cpu, struct region *region)
{
    const struct plan *plan = cpu->base.plan;
    int head_size = 0;
    for (int i = 0; i < plan->cache_group_count; i++)
        head_size = MAX_OF(head_size, plan->cache_groups[i].head_size);
    size_t threads = pool_threads(cpu->pool);

    cpu->first_tasks = region_take(region, cpu->limits.sequences, sizeof(int32_t));
    cpu->attention_floats = lay_out_scratch(&(struct task){0}, NULL, head_size);
    cpu->attention_scratch = region_take(region, threads * cpu->attention_floats, sizeof(float));

    /* Enough for the few decoding tokens that make splitting by spans worthwhile. */
    cpu->partial_floats = threads * 2 * MAX_TILE_ROWS *
                          DIVIDE_UP(cpu->limits.sequence_length, SPAN) *
                          (ROUND_UP(head_size, PANEL) + PARTIAL_EXTRA);
    cpu->partials = region_take(region, cpu->partial_floats, sizeof(float));
}

static struct task find_task(const struct attention_run *run, int index, int thread)
{
    const struct cpu *cpu = run->cpu;
    const int owner = cpu_owner_of_task(cpu, cpu->step->chunk_count, &index);
    struct task task = {run, &step_chunks(cpu->step)[owner]};
    int rows = task.chunk->token_count * run->group;
    int tasks_per_head = DIVIDE_UP(rows, run->task_rows);
    task.kv_head = index / tasks_per_head;
    task.cache = cached_head(cpu, run->op, task.chunk, task.kv_head);
    task.first_row = index % tasks_per_head * run->task_rows;
    task.rows = MIN_OF(rows - task.first_row, run->task_rows);
    task.tiles = DIVIDE_UP(task.rows, cpu->kernels->tile_rows);
    lay_out_scratch(&task, cpu->attention_scratch + thread * cpu->attention_floats, run->head_size);
    assert(task.scores && task.weights && task.queries && task.partial && task.totals &&
           task.slopes);
    return task;
}

static struct range rows_of_tile(const struct task *task, int tile)
{
    return (struct range){task->rows * tile / task->tiles, task->rows * (tile + 1) / task->tiles};
}

static int head_index(const struct task *task, int row)
{
    return task->kv_head * task->run->group + (task->first_row + row) % task->run->group;
}

static float *head_of_row(const struct task *task, struct rows value, int row)
{
    const struct attention_run *run = task->run;
    return row_at(value, task->chunk->first_token + (task->first_row + row) / run->group) +
           head_index(task, row) * run->head_size;
}

/* The keys that any of `rows` sees. */
static struct range visible_keys(const struct task *task, struct range rows)
{
    int window = task->run->op->attention.window;
    int first = task->chunk->past + (task->first_row + rows.first) / task->run->group;
    int last = task->chunk->past + (task->first_row + rows.end - 1) / task->run->group;
    return (struct range){window ? MAX_OF(first + 1 - window, 0) : 0, last + 1};
}

static struct range within_span(struct range keys, int span)
{
    return (struct range){MAX_OF(keys.first, span * SPAN), MIN_OF(keys.end, (span + 1) * SPAN)};
}

static float *query_tile(const struct task *task, struct range rows)
{
    return task->queries + rows.first * task->run->head_chunks * CELL;
}

static void prepare_rows(const struct task *task)
{
    const struct attention_run *run = task->run;
    for (int tile = 0; tile < task->tiles; tile++) {
        struct range rows = rows_of_tile(task, tile);
        for (int row = rows.first; row < rows.end; row++)
            run->cpu->kernels->pack(query_tile(task, rows), row - rows.first, rows.end - rows.first,
                                    head_of_row(task, run->queries, row), run->head_size,
                                    run->format);
    }

    const struct attention *settings = &run->op->attention;
    for (int row = 0; settings->slopes && row < task->rows; row++)
        task->slopes[row] =
            settings->slopes[settings->first_head + head_index(task, row)] / settings->scale;
}

/* The tiles of the cache that hold some keys of one span. */
struct key_tiles {
    int first_key, count;
    size_t offsets[SPAN / CELL];
};

static void score(const struct task *task, struct range rows, const struct key_tiles *keys)
{
    const struct attention_run *run = task->run;
    struct product product = {
        .format = run->format,
        .rows = rows.end - rows.first,
        .chunks = run->head_chunks,
        .tile = query_tile(task, rows),
        .chunk_stride = cell_bytes(run->format.dtype),
        .out_stride = SCORES_STRIDE,
    };

    /* A task's first tile is the one that finds the cache cold. */
    if (rows.first == 0)
        product.prefetch_lines = (int)(2 * product.chunk_stride / LINE);
    for (int i = 0; i < keys->count; i += 2) {
        product.columns[0] = task->cache.keys + keys->offsets[i];
        product.columns[1] = task->cache.keys + keys->offsets[MIN_OF(i + 1, keys->count - 1)];
        product.out = task->scores + i * CELL;
        product.prefetch = i + 2 < keys->count ? task->cache.keys + keys->offsets[i + 2]
                                               : task->cache.values + keys->offsets[0];
        run->cpu->kernels->multiply(&product);
    }
}

/* Turns a row's scores into weights, and notes their maximum and their sum after `partial`. */
static void weigh(const struct task *task, int row, const struct key_tiles *keys, float *scores,
                  float *partial)
{
    const struct attention_run *run = task->run;
    const struct kernels *kernels = run->cpu->kernels;
    const struct range visible = visible_keys(task, (struct range){row, row + 1});
    const struct range seen = within_span(visible, keys->first_key / SPAN);
    const int count = keys->count * CELL;
    float *extra = partial + run->width;
    if (seen.first >= seen.end) {
        memset(scores, 0, count * sizeof *scores);
        extra[PARTIAL_SUM] = 0;
        return;
    }
    if (run->cap > 0)
        kernels->soft_cap(scores, run->cap, count);
    for (int i = 0; i < seen.first - keys->first_key; i++)
        scores[i] = -INFINITY;
    for (int i = seen.end - keys->first_key; i < count; i++)
        scores[i] = -INFINITY;

    /* The bias counts back from the query, so it is smallest, and most exact, on the near keys that
     * carry the weight. It rides on the pass that finds the maximum. */
    if (run->op->attention.slopes)
        extra[PARTIAL_MAXIMUM] =
            kernels->tilt(scores, count, task->slopes[row], keys->first_key - (visible.end - 1));
    else
        extra[PARTIAL_MAXIMUM] = kernels->maximum(scores, count);
    extra[PARTIAL_SUM] =
        kernels->exponentiate(scores, scores, count, extra[PARTIAL_MAXIMUM], run->scale);
}

static void mix(const struct task *task, int rows, const struct key_tiles *keys, float *partials,
                size_t stride)
{
    const struct attention_run *run = task->run;
    size_t cell = cell_bytes(run->format.dtype);
    struct product product = {
        .format = run->format,
        .rows = rows,
        .chunks = keys->count,
        .tile = task->weights,
        .chunk_offsets = keys->offsets,
        .out_stride = stride,
    };
    for (int i = 0; i < run->head_chunks; i += 2) {
        product.columns[0] = task->cache.values + i * cell;
        product.columns[1] = task->cache.values + MIN_OF(i + 1, run->head_chunks - 1) * cell;
        product.out = partials + i * CELL;
        run->cpu->kernels->multiply(&product);
    }
}

/* Writes one partial result for each of a tile's rows. */
static void attend_span(const struct task *task, struct range rows, int span, float *partials,
                        size_t stride)
{
    const struct attention_run *run = task->run;
    int row_count = rows.end - rows.first;
    struct range all = within_span(visible_keys(task, rows), span);
    if (all.first >= all.end) {
        for (int i = 0; i < row_count; i++)
            partials[i * stride + run->width + PARTIAL_SUM] = 0;
        return;
    }

    struct key_tiles keys = {.first_key = all.first / CELL * CELL};
    keys.count = DIVIDE_UP(all.end - keys.first_key, CELL);
    for (int i = 0; i < keys.count; i++)
        keys.offsets[i] = cached_tile(&task->cache, keys.first_key / CELL + i);

    score(task, rows, &keys);
    for (int i = 0; i < row_count; i++) {
        float *scores = task->scores + i * SCORES_STRIDE;
        weigh(task, rows.first + i, &keys, scores, partials + i * stride);
        run->cpu->kernels->pack(task->weights, i, row_count, scores, keys.count * CELL,
                                run->format);
    }
    mix(task, row_count, &keys, partials, stride);
}

static void write_result(const struct task *task, int row, const float *total)
{
    const struct attention_run *run = task->run;
    float *out = head_of_row(task, run->out, row);
    float inverse = 1 / total[run->width + PARTIAL_SUM];
    for (int i = 0; i < run->head_size; i++)
        out[i] = total[i] * inverse;
}

static void attend_whole(void *context, int index, int thread)
{
    const struct attention_run *run = context;
    struct task task = find_task(run, index, thread);
    prepare_rows(&task);
    for (int row = 0; row < task.rows; row++)
        task.totals[row * run->stride + run->width + PARTIAL_SUM] = 0;

    struct range keys = visible_keys(&task, (struct range){0, task.rows});
    for (int span = keys.first / SPAN; span * SPAN < keys.end; span++) {
        for (int tile = 0; tile < task.tiles; tile++) {
            struct range rows = rows_of_tile(&task, tile);
            attend_span(&task, rows, span, task.partial, run->stride);
            for (int row = rows.first; row < rows.end; row++)
                run->cpu->kernels->merge(task.totals + row * run->stride,
                                         task.partial + (row - rows.first) * run->stride,
                                         run->width, run->scale);
        }
    }
    for (int row = 0; row < task.rows; row++)
        write_result(&task, row, task.totals + row * run->stride);
}

/* When split, partial results wait in [KV heads][tokens][group][spans]. */
static float *stored_partials(const struct task *task, int row)
{
    const struct attention_run *run = task->run;
    size_t token = (size_t)task->kv_head * run->out.count + task->chunk->first_token;
    return run->cpu->partials +
           (token * run->group + task->first_row + row) * run->spans * run->stride;
}

static void attend_one_span(void *context, int index, int thread)
{
    const struct attention_run *run = context;
    struct task task = find_task(run, index / run->spans, thread);
    int span = index % run->spans;
    prepare_rows(&task);
    for (int tile = 0; tile < task.tiles; tile++) {
        struct range rows = rows_of_tile(&task, tile);
        attend_span(&task, rows, span, stored_partials(&task, rows.first) + span * run->stride,
                    (size_t)run->spans * run->stride);
    }
}

static void merge_spans(void *context, int index, int thread)
{
    const struct attention_run *run = context;
    struct task task = find_task(run, index, thread);
    for (int row = 0; row < task.rows; row++) {
        float *total = stored_partials(&task, row);
        for (int span = 1; span < run->spans; span++)
            run->cpu->kernels->merge(total, total + span * run->stride, run->width, run->scale);
        write_result(&task, row, total);
    }
}

void attention_op(struct backend *backend, const struct op *op)
{
    struct cpu *cpu = cpu_of(backend);
    if (op->attention.bidirectional) {
        bidirectional_op(cpu, op);
        return;
    }
    cache_store(cpu, op);

    struct axis keys = backend->plan->values.items[op->inputs[1]].axis;
    struct attention_run run = {
        .cpu = cpu,
        .op = op,
        .queries = cpu_rows(cpu, op->inputs[0]),
        .out = cpu_rows(cpu, op->outputs[0]),
        .format = {backend->cache_dtype, .round = backend->cache_dtype == DTYPE_BF16},
        .head_size = keys.size,
        .head_chunks = DIVIDE_UP(keys.size, CELL),
        .kv_heads = keys.count,
        .group = backend->plan->values.items[op->inputs[0]].axis.count / keys.count,
        .width = ROUND_UP(keys.size, PANEL),
        .stride = ROUND_UP(keys.size, PANEL) + PARTIAL_EXTRA,
        .task_rows = TASK_TILES * cpu->kernels->tile_rows,
        .scale = op->attention.scale * (float)M_LOG2E,
        .cap = op->attention.cap / op->attention.scale,
    };

    int tasks = 0;
    for (int i = 0; i < cpu->step->chunk_count; i++) {
        const struct step_chunk *chunk = &step_chunks(cpu->step)[i];
        cpu->first_tasks[i] = tasks;
        tasks += run.kv_heads * DIVIDE_UP(chunk->token_count * run.group, run.task_rows);
        run.spans = MAX_OF(run.spans, DIVIDE_UP(chunk->past + chunk->token_count, SPAN));
    }

    /* A few long sequences have too few heads to occupy every thread. */
    size_t partials = (size_t)run.out.count * run.kv_heads * run.group * run.spans;
    if (run.spans > 1 && tasks < 2 * pool_threads(cpu->pool) &&
        partials * run.stride <= cpu->partial_floats) {
        pool_run(cpu->pool, tasks * run.spans, attend_one_span, &run);
        pool_run(cpu->pool, tasks, merge_spans, &run);
    } else {
        pool_run(cpu->pool, tasks, attend_whole, &run);
    }
}
