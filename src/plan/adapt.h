/* Fits an adapter to a finished plan: says what it changes in each op, and refuses what has no
 * place there. The plan stays as it is, since every op that has weights can take changes. */
#pragma once

#include "checkpoint/adapter_files.h"
#include "plan/plan.h"

enum {
    MAX_LORA_RANK = 1024,
    MAX_ADDED_TOKENS = 1 << 16,
};

/* One output of a linear, or one row of a table, whose weights the adapter replaces. */
struct replacement {
    int index;
    int source_index; /* a row of the source, or a column if the weight is transposed */
    const struct tensor *source;
};

typedef ARRAY(struct replacement) replacement_array;

/* Where a matrix lies among the elements of a larger tensor. All zero if it is the tensor. */
struct cut {
    size_t first, row_step, column_step;
};

/* What becomes of one weight. With W as the replacements leave it, a linear gives
 *
 *     g * (W x + scale * B A x) + bias + scale * b_bias
 *
 * where g is 1, or with DoRA the magnitude over the length of each row of W + scale * B A. A table
 * is a linear whose input is one-hot. Tensors are whole: a weight that is a slice of a matrix takes
 * the same slice of their outputs. */
struct change {
    int op; /* the plan's count of ops stands for the head */
    int part;
    const struct weight *weight; /* NULL for a norm or a routing, with only a gain or a bias */
    bool is_table;
    int columns; /* in place of the weight's; only a vocabulary may differ */

    replacement_array replacements; /* by rising index; all columns that are new are among them */
    int rank;                       /* 0 if there is no A and B */
    float scale;
    const struct tensor *a, *b, *b_bias, *magnitude, *gain, *bias; /* each may be NULL */
    struct cut a_cut, b_cut;
};

struct adaptation {
    int vocab_size;
    ARRAY(struct change) changes;           /* in the order of the ops and their parts */
    struct adaptation *towers[TOWER_KINDS]; /* NULL where nothing changes */
};

/* Fills a zeroed adaptation, which refers to the plan and the files. Free it even on failure. */
bool plan_adapt(struct adaptation *adaptation, const struct plan *plan, struct adapter_files *files,
                int max_rank, struct error *error);

/* Fills a zeroed adaptation with what another, which fits the whole plan, changes in a rank's. A
 * table's change stays whole. */
void adaptation_divide(struct adaptation *own, const struct adaptation *whole,
                       const struct plan *part);

void adaptation_free(struct adaptation *adaptation);
