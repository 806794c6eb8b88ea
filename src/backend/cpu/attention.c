/* Paged causal attention, with one arithmetic for prefill and decode.
 *
 * A sequence's keys are cut into spans, counted from its first token. The softmax restarts in each
 * span, and the partial results merge in order. So it makes no difference which thread computes a
 * span, or which other queries share its tile.
 *
 * A query row is one head of one token. The heads that share a KV head are consecutive rows, so
 * even a lone decoding token fills a tile and reads the cache once.
 *
 * An FP8 cache's codes enter the products as they are. The keys' scales go on the scores, and the
 * values' scales on the softmax weights. */
#include <assert.h>
#include <math.h>

#include "backend/cpu/itinerary.h"

enum {
    TASK_TILES = 4,
    SCORES_STRIDE = SPAN + PANEL,
};

static size_t lay_out_scratch(struct task *task, float *memory, int head_size)
{
    size_t stride = ROUND_UP(head_size, PANEL) + PARTIAL_EXTRA;
    struct region region = {(char *)memory};
    const size_t row = MAX_TILE_ROWS * sizeof(float);
    task->scores = region_take(&region, SCORES_STRIDE, row);
    task->weights = region_take(&region, TASK_TILES * SPAN, row);
    task->queries = region_take(&region, TASK_TILES * stride, row);
    task->partial = region_take(&region, TASK_TILES * stride, row);
    task->totals = region_take(&region, TASK_TILES * stride, row);
    task->slopes = region_take(&region, TASK_TILES, row);
    task->turned = region_take(&region, SPAN * PANEL, sizeof(float));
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
    struct task task = find_rows(run, index);
    lay_out_scratch(&task, cpu->attention_scratch + thread * cpu->attention_floats, run->head_size);
    assert(task.scores && task.weights && task.queries && task.partial && task.totals &&
           task.slopes && task.turned);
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

static float *head_of_row(const struct task *task, struct rows value, int size, int row)
{
    const struct attention_run *run = task->run;
    return row_at(value, task->chunk->first_token + (task->first_row + row) / run->group) +
           head_index(task, row) * size;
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
                                    head_of_row(task, run->queries, run->head_size, row),
                                    run->head_size, run->format);
    }

    const struct attention *settings = &run->op->attention;
    for (int row = 0; settings->slopes && row < task->rows; row++)
        task->slopes[row] =
            settings->slopes[settings->first_head + head_index(task, row)] / settings->scale;
}

static void score(const struct task *task, struct range rows, const struct key_tiles *keys,
                  struct itinerary *way)
{
    const struct attention_run *run = task->run;
    float scales[2][CELL];
    struct product product = {
        .format = run->format,
        .rows = rows.end - rows.first,
        .chunks = run->head_chunks,
        .tile = query_tile(task, rows),
        .chunk_stride = format_cell_bytes(run->format),
        .out_stride = SCORES_STRIDE,
        .scales = run->format.coding == CODING_FP8 ? (const float *)scales : NULL,
    };

    for (int i = 0; i < keys->count; i += 2) {
        product.columns[0] = task->cache.keys + keys->offsets[i];
        product.columns[1] = task->cache.keys + keys->offsets[MIN_OF(i + 1, keys->count - 1)];
        product.out = task->scores + i * CELL;
        for (int j = 0; product.scales && j < 2; j++) {
            const char *at = product.columns[j] + task->cache.scales_at;
            memcpy(scales[j], at, sizeof scales[j]);
            __builtin_prefetch(at + (task->cache.values - task->cache.keys));
        }
        itinerary_multiply(task, &product, way);
    }
}

/* Caps, masks and biases a row's scores. With ALiBi, it returns their maximum. */
static float finish_scores(const struct task *task, int row, const struct key_tiles *keys,
                           float *scores)
{
    const struct attention_run *run = task->run;
    const struct range visible = visible_keys(task, (struct range){row, row + 1});
    const int count = keys->count * CELL;
    if (run->cap > 0)
        run->cpu->kernels->soft_cap(scores, run->cap, count);
    for (int i = 0; i < MIN_OF(visible.first - keys->first_key, count); i++)
        scores[i] = -INFINITY;
    for (int i = MAX_OF(visible.end - keys->first_key, 0); i < count; i++)
        scores[i] = -INFINITY;

    /* The bias counts back from the query, so it is smallest, and most exact, on the near keys that
     * carry the weight. It rides on the pass that finds the maximum. */
    if (!run->op->attention.slopes)
        return 0;
    return run->cpu->kernels->tilt(scores, count, task->slopes[row],
                                   keys->first_key - (visible.end - 1));
}

static bool scores_are_final(const struct task *task, struct range rows,
                             const struct key_tiles *keys)
{
    const struct range first = visible_keys(task, (struct range){rows.first, rows.first + 1});
    const struct range last = visible_keys(task, (struct range){rows.end - 1, rows.end});
    return !(task->run->cap > 0) && !task->run->op->attention.slopes &&
           last.first <= keys->first_key && first.end >= keys->first_key + keys->count * CELL;
}

/* Where a span's partial results go. */
struct partials {
    float *first;
    size_t stride;
};

static struct partials partials_from(struct partials partials, int row)
{
    return (struct partials){partials.first + row * partials.stride, partials.stride};
}

/* Writes the softmax of a tile's scores as the tile `weights`, and starts their partial results. */
static void weigh_rows(const struct task *task, struct range rows, const struct key_tiles *keys,
                       float *weights, struct partials partials)
{
    const struct attention_run *run = task->run;
    const int row_count = rows.end - rows.first;
    if (keys->count == 0) {
        for (int i = 0; i < row_count; i++)
            partials_from(partials, i).first[run->width + PARTIAL_SUM] = 0;
        return;
    }

    float maxima[MAX_TILE_ROWS], factors[SPAN];
    if (!scores_are_final(task, rows, keys)) {
        for (int i = 0; i < row_count; i++)
            maxima[i] = finish_scores(task, rows.first + i, keys, task->scores + i * SCORES_STRIDE);
    }
    const bool has_scales = run->format.coding == CODING_FP8;
    for (int i = 0; has_scales && i < keys->count; i++)
        memcpy(factors + i * CELL, task->cache.values + keys->offsets[i] + task->cache.scales_at,
               CELL * sizeof *factors);

    run->cpu->kernels->weigh(&(struct weighing){
        .format = run->format,
        .rows = row_count,
        .count = keys->count * CELL,
        .scores = task->scores,
        .stride = SCORES_STRIDE,
        .scale = run->scale,
        .maxima = run->op->attention.slopes ? maxima : NULL,
        .factors = has_scales ? factors : NULL,
        .tile = weights,
        .extras = partials.first + run->width,
        .extras_stride = partials.stride,
    });
}

/* Writes one partial result for each of a tile's rows. */
static void attend_span(const struct task *task, struct range rows, int span,
                        struct partials partials)
{
    const struct attention_run *run = task->run;
    struct key_tiles keys;
    find_tiles(task, rows, span, &keys);
    struct itinerary itinerary, *way = itinerary_start(&itinerary, task, rows, &keys);
    score(task, rows, &keys, way);
    weigh_rows(task, rows, &keys, task->weights, partials);

    const size_t cell = format_cell_bytes(run->format);
    struct product product = {
        .format = run->format,
        .rows = rows.end - rows.first,
        .chunks = keys.count,
        .tile = task->weights,
        .chunk_offsets = keys.offsets,
        .out_stride = partials.stride,
    };
    for (int i = 0; keys.count > 0 && i < run->value_chunks; i += 2) {
        product.columns[0] = task->cache.values + i * cell;
        product.columns[1] = task->cache.values + MIN_OF(i + 1, run->value_chunks - 1) * cell;
        product.out = partials.first + i * CELL;
        itinerary_multiply(task, &product, way);
    }
}

/* Likewise for all of a task's rows, which share the turning of the latents. They are turned one
 * panel at a time, so that they stay in the first-level cache. */
static void attend_latent_span(const struct task *task, int span, struct partials partials)
{
    const struct attention_run *run = task->run;
    const size_t cell = format_cell_bytes(run->format);
    struct key_tiles all;
    find_tiles(task, (struct range){0, task->rows}, span, &all);

    struct product products[TASK_TILES];
    int count = 0;
    for (int tile = 0; tile < task->tiles; tile++) {
        const struct range rows = rows_of_tile(task, tile);
        float *weights = task->weights + rows.first * SPAN;
        struct key_tiles keys;
        find_tiles(task, rows, span, &keys);
        struct itinerary itinerary;
        score(task, rows, &keys, itinerary_start(&itinerary, task, rows, &keys));
        weigh_rows(task, rows, &keys, weights, partials_from(partials, rows.first));
        if (keys.count == 0)
            continue;
        const char *turned = task->turned + (keys.first_key - all.first_key) / CELL * 2 * cell;
        products[count++] = (struct product){
            .format = run->format,
            .rows = rows.end - rows.first,
            .chunks = keys.count,
            .tile = weights,
            .columns = {turned, turned + cell},
            .chunk_stride = 2 * cell,
            .out = partials_from(partials, rows.first).first,
            .out_stride = partials.stride,
        };
    }

    for (int chunk = 0; chunk < run->value_chunks; chunk += 2) {
        for (int i = 0; i < all.count; i++) {
            const char *latents = task->cache.keys + all.offsets[i];
            char *pair = task->turned + i * 2 * cell;
            cache_turn(run->cpu, pair, latents, chunk);
            cache_turn(run->cpu, pair + cell, latents, MIN_OF(chunk + 1, run->value_chunks - 1));
        }
        for (int i = 0; i < count; i++) {
            run->cpu->kernels->multiply(&products[i]);
            products[i].out += PANEL;
        }
    }
}

static void write_result(const struct attention_run *run, float *out, float *total)
{
    run->cpu->kernels->scale(total, 1 / total[run->width + PARTIAL_SUM], run->value_chunks * CELL);
    memcpy(out, total, run->value_size * sizeof *out);
}

static void merge_rows(const struct task *task, struct range rows)
{
    const struct attention_run *run = task->run;
    for (int row = rows.first; row < rows.end; row++)
        run->cpu->kernels->merge(task->totals + row * run->stride,
                                 task->partial + (row - rows.first) * run->stride, run->width,
                                 run->scale);
}

/* A task that is alone with its head stores the chunk's share of these keys itself. That saves
 * decoding a barrier, and moving the keys from one core to another. */
static void store_own_keys(const struct task *task, struct range keys)
{
    const struct step_chunk *chunk = task->chunk;
    const int first = MAX_OF(keys.first - chunk->past, 0);
    const int end = MIN_OF(keys.end - chunk->past, chunk->token_count);
    if (task->rows == chunk->token_count * task->run->group && first < end)
        cache_store_head(task->run->cpu, task->run->op, chunk, task->kv_head,
                         (struct columns){first, end - first});
}

static void attend_whole(void *context, int index, int thread)
{
    const struct attention_run *run = context;
    struct task task = find_task(run, index, thread);
    prepare_rows(&task);
    for (int row = 0; row < task.rows; row++)
        task.totals[row * run->stride + run->width + PARTIAL_SUM] = 0;

    const struct partials partials = {task.partial, run->stride};
    const struct range all_rows = {0, task.rows}, keys = visible_keys(&task, all_rows);
    store_own_keys(&task, keys);
    for (int span = keys.first / SPAN; span * SPAN < keys.end; span++) {
        if (run->op->attention.latent) {
            attend_latent_span(&task, span, partials);
            merge_rows(&task, all_rows);
            continue;
        }
        for (int tile = 0; tile < task.tiles; tile++) {
            attend_span(&task, rows_of_tile(&task, tile), span, partials);
            merge_rows(&task, rows_of_tile(&task, tile));
        }
    }
    for (int row = 0; row < task.rows; row++)
        write_result(run, head_of_row(&task, run->out, run->value_size, row),
                     task.totals + row * run->stride);
}

/* When split, partial results wait in [KV heads][tokens][group][spans]. */
static struct partials stored_partials(const struct attention_run *run, int span)
{
    return (struct partials){run->cpu->partials + span * run->stride,
                             (size_t)run->spans * run->stride};
}

static int all_row_count(const struct attention_run *run)
{
    return run->kv_heads * run->out.count * run->group;
}

static void attend_one_span(void *context, int index, int thread)
{
    const struct attention_run *run = context;
    struct task task = find_task(run, index / run->spans, thread);
    const int span = index % run->spans;
    const int token = task.kv_head * run->out.count + task.chunk->first_token;
    const struct partials partials =
        partials_from(stored_partials(run, span), token * run->group + task.first_row);
    store_own_keys(&task, (struct range){span * SPAN, (span + 1) * SPAN});
    prepare_rows(&task);
    if (run->op->attention.latent) {
        attend_latent_span(&task, span, partials);
        return;
    }
    for (int tile = 0; tile < task.tiles; tile++) {
        struct range rows = rows_of_tile(&task, tile);
        attend_span(&task, rows, span, partials_from(partials, rows.first));
    }
}

/* There is a share of the rows for each thread. */
static void merge_spans(void *context, int share, int thread)
{
    const struct attention_run *run = context;
    const int rows = all_row_count(run), shares = pool_threads(run->cpu->pool);
    for (int row = rows * share / shares; row < rows * (share + 1) / shares; row++) {
        float *total = partials_from(stored_partials(run, 0), row).first;
        for (int span = 1; span < run->spans; span++)
            run->cpu->kernels->merge(total, total + span * run->stride, run->width, run->scale);

        const int token = row / run->group % run->out.count;
        const int head = row / run->group / run->out.count * run->group + row % run->group;
        write_result(run, row_at(run->out, token) + head * run->value_size, total);
    }
}

/* Notes each chunk's first task, and returns the number of all. */
static int deal_tasks(const struct attention_run *run)
{
    const struct cpu *cpu = run->cpu;
    int tasks = 0;
    for (int i = 0; i < cpu->step->chunk_count; i++) {
        const int rows = step_chunks(cpu->step)[i].token_count * run->group;
        cpu->first_tasks[i] = tasks;
        tasks += run->kv_heads * DIVIDE_UP(rows, run->task_rows);
    }
    return tasks;
}

/* A few sequences have too few KV heads to occupy every thread. Long ones are then split by spans,
 * and if that is not enough, tasks get fewer rows. */
static void run_tasks(struct attention_run *run)
{
    const struct cpu *cpu = run->cpu;
    const int threads = pool_threads(cpu->pool), tile_rows = cpu->kernels->tile_rows;
    int tasks = deal_tasks(run);
    const bool is_even = cpu->step->token_count == 1 && tasks == threads;
    const bool splits =
        run->spans > 1 && tasks < 2 * threads && !is_even &&
        (size_t)all_row_count(run) * run->spans * run->stride <= cpu->partial_floats;
    while (tasks * (splits ? run->spans : 1) < threads && run->task_rows > tile_rows) {
        run->task_rows -= tile_rows;
        tasks = deal_tasks(run);
    }

    run->tasks = tasks;
    cache_store(cpu, run->op, run->task_rows / run->group);
    if (splits) {
        pool_run(cpu->pool, tasks * run->spans, attend_one_span, run);
        pool_run(cpu->pool, threads, merge_spans, run);
    } else {
        pool_run(cpu->pool, tasks, attend_whole, run);
    }
}

void attention_op(struct backend *backend, const struct op *op)
{
    struct cpu *cpu = cpu_of(backend);
    if (op->attention.bidirectional) {
        bidirectional_op(cpu, op);
        return;
    }

    struct axis keys = backend->plan->values.items[op->inputs[1]].axis;
    const int value_size = op->attention.latent ? op->attention.latent : keys.size;
    struct attention_run run = {
        .cpu = cpu,
        .op = op,
        .queries = cpu_rows(cpu, op->inputs[0]),
        .out = cpu_rows(cpu, op->outputs[0]),
        .format = cache_format(backend),
        .head_size = keys.size,
        .head_chunks = DIVIDE_UP(keys.size, CELL),
        .kv_heads = keys.count,
        .value_size = value_size,
        .value_chunks = DIVIDE_UP(value_size, CELL),
        .group = backend->plan->values.items[op->inputs[0]].axis.count / keys.count,
        .width = ROUND_UP(value_size, PANEL),
        .stride = ROUND_UP(value_size, PANEL) + PARTIAL_EXTRA,
        .task_rows = TASK_TILES * cpu->kernels->tile_rows,
        .scale = op->attention.scale * (float)M_LOG2E,
        .cap = op->attention.cap / op->attention.scale,
    };
    for (int i = 0; i < cpu->step->chunk_count; i++) {
        const struct step_chunk *chunk = &step_chunks(cpu->step)[i];
        run.spans = MAX_OF(run.spans, DIVIDE_UP(chunk->past + chunk->token_count, SPAN));
    }
    run_tasks(&run);
}
