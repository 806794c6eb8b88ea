/* A plan is a model as a flat list of coarse ops over values. A value is a float32 matrix with one
 * row for each token, and is written by exactly one op or bank of ops. Model files record a plan
 * (describe.h), passes rewrite it (passes.h), and a back end runs it. */
#pragma once

#include <stdio.h>

#include "checkpoint/pooler.h"
#include "checkpoint/quantized.h"
#include "checkpoint/rope.h"
#include "media/senses.h"
#include "plan/terms.h"

/* What a value's columns mean. */
struct axis {
    enum {
        AXIS_HIDDEN,
        AXIS_INNER,
        AXIS_HEADS,
        AXIS_VOCAB,
    } kind;
    int count;
    int size; /* of each of the `count` items: the head size, or else 1 */
};

/* Which part of a model one rank runs: a stage's layers, and a share of each of their linears. */
struct share {
    int rank, ranks; /* within the stage */
    int stage, stages;
};

struct plan_value {
    struct axis axis;
    enum row_space rows;
    int width, stride; /* in floats */
    size_t place;      /* in a step of n tokens, the value starts at float n * place */

    /* For each rank of the stage, which columns of the whole value it has; they may overlap. The
     * fields above then describe our own. NULL if every rank has all. */
    const struct columns *shares;

    /* Unless this is 0, each row of the space has so many here: one for each expert that it chose.
     * They are sorted by expert, as the last OP_DISPATCH left them. */
    int top_k;
};

static inline size_t value_floats_per_token(const struct plan_value *value)
{
    return (size_t)value->stride * MAX_OF(value->top_k, 1);
}

/* What an adapter must know of a weight whose module's name does not say it all. */
enum weight_role {
    WEIGHT_PLAIN,
    WEIGHT_EXPERT_GATE,
    WEIGHT_EXPERT_UP,
    WEIGHT_EXPERT_DOWN,
    WEIGHT_ABSORBED, /* `tensor_rows` of its module's matrix, which it multiplies from the left */
};

/* Some output columns of a checkpoint's matrix, from `first` on, with their bias. */
struct weight {
    const struct tensor *matrix, *bias; /* the bias may be NULL */
    bool transposed;                    /* stored [inputs][outputs] */
    int inputs, first, columns;
    const char *module; /* by which adapters name it */

    /* Unless `run` is 0, the columns lie in runs of that many, which start `period` apart. Such a
     * weight is never transposed. */
    int run, period;
    int skipped; /* so many of them come before `columns`, and belong to other ranks */

    enum coding coding; /* that it is to be quantized to as it is loaded */
    bool is_router;     /* it chooses experts, so a small error can change much */
    enum weight_role role;
    bool turned; /* it was transposed until it was quantized, and adapters still have it so */
};

struct norm {
    const struct tensor *gain, *bias; /* the bias may be NULL */
    int size;                         /* each run of this many columns is normalized alone */
    float eps;
    bool centered; /* LayerNorm, not RMSNorm */
    bool plus_one; /* the gain is 1 + its tensor */
};

/* What is added to the scaled score of a key that lies `distance` tokens after the query:
 * table[bucket_of(distance)][head]. */
struct distance_bias {
    const struct tensor *table; /* NULL for none */
    int (*bucket_of)(int distance);
};

/* A zero picks the default. */
struct attention {
    bool bidirectional; /* a token sees its whole sequence; by default it is causal */
    struct distance_bias bias;
    int window;  /* a token sees this many keys, its own included; by default all before it */
    float scale; /* of the scores; by default 1 / sqrt(head size) */
    float cap;   /* scaled scores become cap * tanh(score / cap); by default they stay */

    /* ALiBi, in causal attention: each scaled score then falls by slopes[its query head] for every
     * token by which the key lies back. */
    const float *slopes;

    int first_head, first_kv_head; /* of the model's, where ranks share them */

    bool in_windows; /* a token of a bidirectional one sees only those of its own window */

    /* Unless this is 0, a causal one has no v: a key's first so many dimensions are its value. */
    int latent;

    struct cache_scales cache_scales;
};

/* How logits are made. A zero picks the default. */
struct head {
    bool tied;      /* to the token embedding */
    float scale;    /* of the logits; by default 1 */
    float cap;      /* as of attention's scores */
    bool unit_rows; /* each token's weights count as divided by their length */
};

struct op {
    enum op_kind kind;
    const char *name; /* of the checkpoint's module */
    int inputs[MAX_OP_VALUES], outputs[MAX_OP_VALUES];

    struct weight weights[MAX_OP_VALUES];
    int weight_count;
    enum activation activation;
    float factor;
    bool round_factor; /* to the type that the model runs in */
    struct norm norm;
    const struct rope *rope;
    struct attention attention;
    struct regrouping regrouping;
    int cache_group;
    int cache_head; /* the place of the op's first KV head among its group's */
    int layer;      /* 0 also for what is in no layer */
    int origin;     /* in a rank's plan: its index in the whole one, or NO_ORIGIN */
    struct bank bank;
    struct routing routing;
    bool interleaved; /* of OP_ROTARY, as in `struct rope` */
};

/* How many ops an op stands for, if it is not within a bank. */
static inline int op_span(const struct op *op)
{
    return MAX_OF(op->bank.count, 1);
}

/* Layers whose keys and values live equally long, and so share blocks. */
struct cache_group {
    int window; /* 0 for none */
    int head_size;
    int heads;      /* KV heads, summed over the layers */
    bool is_latent; /* only keys are kept */
};

struct plan {
    struct arena arena;
    ARRAY(struct op) ops;
    ARRAY(struct plan_value) values; /* item NO_VALUE is a placeholder */

    /* The last value. To generate, the head turns it into logits, a few rows at a time since they
     * are large. For other tasks it is the answer, and the head has no matrix. */
    int result;
    struct pooler pooler;
    struct weight head;
    float logit_scale, logit_cap; /* the cap is 0 for none */
    bool head_has_unit_rows;

    ARRAY(const char *) ignored; /* modules that no text passes through, each with a final dot */

    /* If adapters may, the modules of a classifier that the checkpoint lacks get invented weights,
     * which every adapter must replace. */
    bool adapters_may_bring_heads;
    ARRAY(const char *) untrained;

    const char *inference; /* for the log; or NULL */
    int vocab_size;
    int token_types;   /* 0 if the model takes none */
    int context;       /* the longest sequence that the model was built for */
    bool extrapolates; /* longer ones work too, if the user asks */

    /* Unless it is NO_PADDING_TOKEN, positions count on from this id, and tokens that have it are
     * not counted and take it as their position. */
    int padding_token;

    /* A sequence must then pass through in one step, and nothing is cached. */
    bool bidirectional;
    struct cache_group cache_groups[MAX_CACHE_GROUPS];
    int cache_group_count;
    size_t floats_per_token; /* of the buffer that holds all values */

    /* For a model that may take media; otherwise NULL. A tower is a plan of its own, whose results
     * take the place of tokens' embeddings. */
    struct senses *senses;
    struct plan *towers[TOWER_KINDS]; /* each may be NULL */
    bool skips_towers[TOWER_KINDS];

    /* In a rank's plan, which has no result before the last stage. Otherwise these are zero. */
    const struct plan *whole;
    struct share share;
    const struct columns *vocab_shares; /* of the head and the embedding; NULL with one rank */
};

static inline const struct plan *plan_whole(const struct plan *plan)
{
    return plan->whole ? plan->whole : plan;
}

/* How many of a vocabulary's tokens a rank has. The last takes any that an adapter adds. */
static inline struct columns plan_tokens_of(const struct plan *plan, int rank, int vocab_size)
{
    if (!plan->vocab_shares)
        return (struct columns){0, vocab_size};
    const struct columns own = plan->vocab_shares[rank];
    const int left = MAX_OF(vocab_size - own.first, 0);
    return (struct columns){own.first,
                            rank + 1 == plan->share.ranks ? left : MIN_OF(left, own.count)};
}

static inline int plan_result_width(const struct plan *plan)
{
    return plan->values.items[plan->result].width;
}

static inline bool op_looks_up(const struct op *op)
{
    return op->kind == OP_EMBED_TOKENS || op->kind == OP_EMBED_POSITIONS ||
           op->kind == OP_EMBED_TYPES;
}

/* Whether it looks tokens up in the head's matrix, which is then held only once. */
static inline bool op_shares_the_head(const struct plan *plan, const struct op *op)
{
    return op->kind == OP_EMBED_TOKENS && op->weights[0].matrix == plan->head.matrix;
}

/* Which output of the checkpoint's matrix a weight's column is. */
static inline int weight_output(const struct weight *weight, int column)
{
    const int run = weight->run;
    column += weight->skipped;
    return weight->first + (run ? column / run * weight->period + column % run : column);
}

/* Some columns of a weight, and a tensor that has a row or an element for each output of the whole
 * matrix: the matrix itself, a bias, or an adapter's B. */
struct weight_slice {
    const struct weight *weight;
    const struct tensor *tensor;
    int first, count;
};

static inline size_t weight_slice_elements(struct weight_slice slice)
{
    return (size_t)slice.count * (slice.tensor->rank == 2 ? slice.tensor->shape[1] : 1);
}

/* Reads what the tensor has for those columns, in its own type. Any thread may call. */
bool weight_slice_read(struct weight_slice slice, void *to, struct error *error);

/* As quantized_read, but `to` counts in the weight's columns. */
bool weight_read_codes(const struct weight *weight, const struct codes *to, struct error *error);

/* The first op of a kind, or NULL. */
const struct op *plan_find_op(const struct plan *plan, enum op_kind kind);

/* Returns the new value's index. */
int plan_add_value(struct plan *plan, struct axis axis, enum row_space rows);

/* One line for each op, bank and cache group. */
void plan_print(const struct plan *plan, FILE *out);

const char *op_kind_name(enum op_kind kind);

void plan_free(struct plan *plan);
