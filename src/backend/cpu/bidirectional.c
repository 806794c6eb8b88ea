/* Attention over whole sequences or their windows, with no cache. A thread turns one head's keys
 * and values into cells in its own memory, and takes tiles of queries past them. Each query's
 * softmax runs over all of its keys at once, so its result depends on its span alone. */
#include <math.h>

#include "backend/cpu/state.h"

enum {
    TASK_TILES = 4
};

/* Tokens that see one another. */
struct span {
    int first_token, token_count;
    struct columns queries; /* those in focus, from the first token on */
};

/* What a thread keeps. Its tasks come in order, so most find their head in place. */
struct held_head {
    const struct span *span; /* NULL for none */
    int head;
    char *keys, *values; /* [tokens / CELL][head_chunks] cells, as in the cache */
    float *query;        /* a tile */
    float *scores;       /* [tile rows][scores_stride] */
    float *biased;       /* one more such row */
    float *weights;      /* the scores' softmax, as a tile */
    float *mixed;        /* [tile rows][head size, in whole panels] */
};

struct whole_run {
    const struct cpu *cpu;
    struct rows queries, keys, values, out;
    struct format format;
    int head_size, head_chunks, heads, first_head, task_rows, span_count;
    float scale;
    const float *biases; /* or NULL */
};

static size_t scores_stride(int length)
{
    return ROUND_UP(length, PANEL) + CELL;
}

void bidirectional_lay_out(struct cpu *cpu, struct region *region)
{
    const struct plan *plan = cpu->base.plan;
    size_t head_size = 0;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind == OP_ATTENTION)
            head_size = MAX_OF(head_size, (size_t)plan->values.items[op->inputs[0]].axis.size);
    }
    head_size = ROUND_UP(head_size, PANEL);
    const size_t length = scores_stride(cpu->limits.sequence_length);
    const size_t column = MAX_TILE_ROWS * sizeof(float);

    cpu->first_tasks = region_take(region, cpu->limits.tokens, sizeof(int32_t));
    cpu->spans = region_take(region, cpu->limits.tokens, sizeof(struct span));
    cpu->held_heads = region_take(region, pool_threads(cpu->pool), sizeof(struct held_head));
    for (int thread = 0; thread < pool_threads(cpu->pool); thread++) {
        struct held_head held = {0};
        held.query = region_take(region, head_size, column);
        held.mixed = region_take(region, head_size, column);
        held.scores = region_take(region, length, column);
        held.weights = region_take(region, length, column);
        held.biased = region_take(region, length, sizeof(float));
        held.keys = region_take(region, length * head_size, sizeof(float));
        held.values = region_take(region, length * head_size, sizeof(float));
        if (cpu->held_heads)
            cpu->held_heads[thread] = held;
    }
}

static void hold_head(const struct whole_run *run, struct held_head *held)
{
    const struct span *span = held->span;
    const size_t size = cell_bytes(run->format.dtype);
    size_t at = 0;
    for (int token = 0; token < span->token_count; token += CELL) {
        for (int done = 0; done < run->head_size; done += CELL, at += size) {
            const int row = span->first_token + token;
            const int column = held->head * run->head_size + done;
            struct patch patch = {row_at(run->values, row) + column, run->values.stride,
                                  MIN_OF(span->token_count - token, CELL),
                                  MIN_OF(run->head_size - done, CELL)};
            run->cpu->kernels->fill_cell(held->values + at, run->format.dtype, &patch);

            patch.first = row_at(run->keys, row) + column;
            patch.rows_are_columns = true;
            run->cpu->kernels->fill_cell(held->keys + at, run->format.dtype, &patch);
        }
    }
}

static void score(const struct whole_run *run, const struct held_head *held, int rows)
{
    const int key_tiles = DIVIDE_UP(held->span->token_count, CELL);
    struct product product = {
        .format = run->format,
        .rows = rows,
        .chunks = run->head_chunks,
        .tile = held->query,
        .chunk_stride = cell_bytes(run->format.dtype),
        .out_stride = scores_stride(held->span->token_count),
    };
    const size_t tile_bytes = run->head_chunks * product.chunk_stride;
    for (int i = 0; i < key_tiles; i += 2) {
        product.columns[0] = held->keys + i * tile_bytes;
        product.columns[1] = held->keys + MIN_OF(i + 1, key_tiles - 1) * tile_bytes;
        product.out = held->scores + i * CELL;
        run->cpu->kernels->multiply(&product);
    }
}

/* Gives the scores of one query their biases, and masks the padding. */
static void finish_scores(const struct whole_run *run, const struct held_head *held, float *scores,
                          int token)
{
    const int length = held->span->token_count;
    if (run->biases) {
        const int context = run->cpu->base.plan->context;
        const size_t head = run->first_head + held->head;
        const float *by_key = run->biases + head * 2 * context + context - token;
        run->cpu->kernels->add(held->biased, scores, by_key, 1 / run->scale, length);
        memcpy(scores, held->biased, length * sizeof *scores);
    }
    for (int i = length; i < ROUND_UP(length, CELL); i++)
        scores[i] = -INFINITY;
}

static void mix(const struct whole_run *run, const struct held_head *held, int rows)
{
    const size_t size = cell_bytes(run->format.dtype);
    struct product product = {
        .format = run->format,
        .rows = rows,
        .chunks = DIVIDE_UP(held->span->token_count, CELL),
        .tile = held->weights,
        .chunk_stride = run->head_chunks * size,
        .out_stride = ROUND_UP(run->head_size, PANEL),
    };
    for (int i = 0; i < run->head_chunks; i += 2) {
        product.columns[0] = held->values + i * size;
        product.columns[1] = held->values + MIN_OF(i + 1, run->head_chunks - 1) * size;
        product.out = held->mixed + i * CELL;
        run->cpu->kernels->multiply(&product);
    }
}

static void attend_tile(const struct whole_run *run, const struct held_head *held, int first,
                        int rows)
{
    const struct kernels *kernels = run->cpu->kernels;
    const int first_row = held->span->first_token + first;
    const int column = held->head * run->head_size;
    for (int i = 0; i < rows; i++)
        kernels->pack(held->query, i, rows, row_at(run->queries, first_row + i) + column,
                      run->head_size, run->format);
    score(run, held, rows);

    const int padded = ROUND_UP(held->span->token_count, CELL);
    for (int i = 0; i < rows; i++)
        finish_scores(run, held, held->scores + i * scores_stride(held->span->token_count),
                      first + i);
    float extras[MAX_TILE_ROWS][PARTIAL_SUM + 1];
    kernels->weigh(&(struct weighing){
        .format = run->format,
        .rows = rows,
        .count = padded,
        .scores = held->scores,
        .stride = scores_stride(held->span->token_count),
        .scale = run->scale * (float)M_LOG2E,
        .tile = held->weights,
        .extras = extras[0],
        .extras_stride = COUNT_OF(extras[0]),
    });

    mix(run, held, rows);
    for (int i = 0; i < rows; i++) {
        float *mixed = held->mixed + i * ROUND_UP(run->head_size, PANEL);
        kernels->scale(mixed, 1 / extras[i][PARTIAL_SUM], run->head_chunks * CELL);
        memcpy(row_at(run->out, first_row + i) + column, mixed, run->head_size * sizeof *mixed);
    }
}

static void attend(void *context, int task, int thread)
{
    const struct whole_run *run = context;
    const struct span *span = &run->cpu->spans[cpu_owner_of_task(run->cpu, run->span_count, &task)];
    const struct columns queries = span->queries;
    const int tasks_per_head = DIVIDE_UP(queries.count, run->task_rows);
    struct held_head *held = &run->cpu->held_heads[thread];
    if (held->span != span || held->head != task / tasks_per_head) {
        held->span = span;
        held->head = task / tasks_per_head;
        hold_head(run, held);
    }

    const int tiles = DIVIDE_UP(queries.count, run->cpu->kernels->tile_rows);
    const int first_tile = task % tasks_per_head * TASK_TILES;
    for (int tile = first_tile; tile < MIN_OF(first_tile + TASK_TILES, tiles); tile++) {
        const int first = (int)((int64_t)queries.count * tile / tiles);
        attend_tile(run, held, queries.first + first,
                    (int)((int64_t)queries.count * (tile + 1) / tiles) - first);
    }
}

static struct span span_around(const struct step *step, int token, bool in_windows)
{
    const struct step_token *tokens = step_tokens(step);
    const struct step_chunk *chunk = &step_chunks(step)[tokens[token].chunk];
    if (!in_windows)
        return (struct span){chunk->first_token, chunk->token_count};

    int first = token, end = token;
    while (first > chunk->first_token && tokens[first - 1].window == tokens[token].window)
        first--;
    while (end < chunk->first_token + chunk->token_count &&
           tokens[end].window == tokens[token].window)
        end++;
    return (struct span){first, end - first};
}

void bidirectional_op(struct cpu *cpu, const struct op *op)
{
    const struct axis heads = cpu->base.plan->values.items[op->inputs[0]].axis;
    struct whole_run run = {
        .cpu = cpu,
        .queries = cpu_rows(cpu, op->inputs[0]),
        .keys = cpu_rows(cpu, op->inputs[1]),
        .values = cpu_rows(cpu, op->inputs[2]),
        .out = cpu_rows(cpu, op->outputs[0]),
        .format = {cpu->base.cache_dtype, .round = cpu->base.cache_dtype == DTYPE_BF16},
        .head_size = heads.size,
        .head_chunks = DIVIDE_UP(heads.size, CELL),
        .heads = heads.count,
        .task_rows = TASK_TILES * cpu->kernels->tile_rows,
        .scale = op->attention.scale,
        .biases = cpu_weights(cpu, op)->distance_biases,
        .first_head = op->attention.first_head,
    };

    int tasks = 0;
    const struct columns focus = cpu_focus(cpu, run.out);
    for (int token = focus.first, end = focus.first + focus.count; token < end;) {
        struct span span = span_around(cpu->step, token, op->attention.in_windows);
        span.queries.first = token - span.first_token;
        span.queries.count = MIN_OF(span.first_token + span.token_count, end) - token;
        cpu->spans[run.span_count] = span;
        cpu->first_tasks[run.span_count++] = tasks;
        tasks += run.heads * DIVIDE_UP(span.queries.count, run.task_rows);
        token += span.queries.count;
    }
    for (int thread = 0; thread < pool_threads(cpu->pool); thread++)
        cpu->held_heads[thread].span = NULL;
    pool_run(cpu->pool, tasks, attend, &run);
}
