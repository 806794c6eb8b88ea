/* The tasks of causal attention, and the keys that each one sees. */
#pragma once

#include "backend/cpu/cache.h"

enum {
    SPAN = 256 /* keys; changing it changes answers' last bits */
};

struct attention_run {
    const struct cpu *cpu;
    const struct op *op;
    struct rows queries, out;
    struct format format;
    int head_size, head_chunks, kv_heads;
    int value_size, value_chunks;
    int group;     /* query heads for each KV head */
    int width;     /* of a partial result's outputs */
    int stride;    /* of a partial result */
    int task_rows; /* at most */
    int tasks;
    int spans;   /* of the longest sequence */
    float scale; /* for powers of two */
    float cap;   /* of the scores before they are scaled, or 0 */
};

/* Some query rows of one chunk and one KV head. */
struct task {
    const struct attention_run *run;
    const struct step_chunk *chunk;
    int kv_head;
    struct cached_head cache;
    int first_row, rows, tiles;
    int index;

    /* The thread's scratch memory. */
    float *scores;  /* [tile rows][SCORES_STRIDE] */
    float *weights; /* the scores' softmax, as tiles */
    float *queries; /* as tiles */
    float *partial; /* [rows][stride] */
    float *totals;  /* [rows][stride] */
    float *slopes;  /* [rows]: of ALiBi, for scores that are not scaled yet */
    char *turned;   /* [SPAN / CELL][2] cells: one panel of a span's latents, as values */
};

struct range {
    int first, end;
};

/* Without its scratch memory. */
static inline struct task find_rows(const struct attention_run *run, int index)
{
    const struct cpu *cpu = run->cpu;
    struct task task = {run, .index = index};
    task.chunk = &step_chunks(cpu->step)[cpu_owner_of_task(cpu, cpu->step->chunk_count, &index)];
    int rows = task.chunk->token_count * run->group;
    int tasks_per_head = DIVIDE_UP(rows, run->task_rows);
    task.kv_head = index / tasks_per_head;
    task.cache = cached_head(cpu, run->op, task.chunk, task.kv_head);
    task.first_row = index % tasks_per_head * run->task_rows;
    task.rows = MIN_OF(rows - task.first_row, run->task_rows);
    task.tiles = DIVIDE_UP(task.rows, cpu->kernels->tile_rows);
    return task;
}

/* The keys that any of `rows` sees. */
static inline struct range visible_keys(const struct task *task, struct range rows)
{
    int window = task->run->op->attention.window;
    int first = task->chunk->past + (task->first_row + rows.first) / task->run->group;
    int last = task->chunk->past + (task->first_row + rows.end - 1) / task->run->group;
    return (struct range){window ? MAX_OF(first + 1 - window, 0) : 0, last + 1};
}

static inline struct range within_span(struct range keys, int span)
{
    return (struct range){MAX_OF(keys.first, span * SPAN), MIN_OF(keys.end, (span + 1) * SPAN)};
}

/* The tiles of the cache that hold some keys of one span. */
struct key_tiles {
    int first_key, count;
    size_t offsets[SPAN / CELL];
};

static inline void find_tiles(const struct task *task, struct range rows, int span,
                              struct key_tiles *keys)
{
    const struct range all = within_span(visible_keys(task, rows), span);
    keys->first_key = all.first / CELL * CELL;
    keys->count = all.first < all.end ? DIVIDE_UP(all.end - keys->first_key, CELL) : 0;
    for (int i = 0; i < keys->count; i++)
        keys->offsets[i] = cached_tile(&task->cache, keys->first_key / CELL + i);
}
