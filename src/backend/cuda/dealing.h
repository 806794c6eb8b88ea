/* Deals a step's attention to blocks. No choice made here changes a bit of any result. */
#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/step.h"
#include "base/array.h"

/* What the tasks of an op depend on, besides the step. */
struct dealing_rules {
    int kv_heads;
    int group; /* query heads for each KV head */
    int span;
    int broad_rows;
    int slim_blocks; /* that run at once */
    int partials;    /* results that there is room for */

    bool is_bidirectional, in_windows;
    int cache_group, block_size, window;
};

/* A chunk, or one of its windows. */
struct dealt_run {
    struct attention_task task; /* as if one took it all */
    int tokens, spans;
    bool is_slim;
};

/* The arrays are kept from step to step. */
struct deal {
    ARRAY(struct attention_task) slim, broad; /* the longest first, roughly */
    ARRAY(struct attention_merge) merges;
    int_array slots; /* of each token, in the cache */
    ARRAY(struct dealt_run) runs;
};

/* If every chunk has one token, all tasks are slim. */
void deal_step(struct deal *deal, const struct dealing_rules *rules, const struct step *step);

/* Of both kinds, in a step of so many tokens. There are no more merges than tokens. */
size_t deal_most_tasks(const struct dealing_rules *rules, int tokens);
void deal_free(struct deal *deal);
