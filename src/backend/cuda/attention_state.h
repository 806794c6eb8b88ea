/* What attention_setup.c works out from the plan, and attention.c runs steps with. */
#pragma once

#include "backend/cuda/attention.h"
#include "backend/cuda/dealing.h"

struct block_shape {
    char kernel[32];
    int rows, warps;
    size_t shared_bytes;
    bool is_piped; /* one block stays on each multiprocessor */
};

/* What ops must agree on to share their tasks. It has no padding. */
struct form {
    int heads, kv_heads, size, value_size;
    int is_bidirectional, in_windows, cache_group;
};

struct task_counts {
    int32_t slim, broad;
};

/* A step's work. The pointers are the device's. */
struct staged {
    struct task_counts counts;
    int merge_count;
    const struct task_counts *counts_there;
    const int32_t *slots;
    const struct attention_merge *merges;
    const struct attention_task *slim, *broad;
};

struct schedule {
    struct form form;
    struct block_shape slim, broad;
    enum dtype query_type;
    struct gpu_cache unkept; /* what a bidirectional op has for a cache */
    struct dealing_rules rules;
    char *list; /* on the device: room for what is staged */
    struct staged staged;
};

struct attention_op {
    int schedule;
    const struct op *turns[2]; /* the rotary ops of q and of k that the store does; or NULL */
    bool is_deferred;          /* it is one of those */
    float *table;              /* on the device: the slopes or the biases */
};

struct cuda_attention {
    struct attention_op *ops; /* for each of the plan's */
    ARRAY(struct schedule) schedules;
    struct deal deal;
    struct buffer list;

    /* On the device. */
    void *queries;
    float *partials;
};

static inline struct attention_op *attention_op_of(const struct cuda *cuda, const struct op *op)
{
    return &cuda->attention->ops[op - cuda->base.plan->ops.items];
}
