/* The constants and plain types of plans, which a GPU's kernels include too. */
#pragma once

#include <stdbool.h>

struct tensor;

enum {
    NO_VALUE = 0,
    NO_PADDING_TOKEN = -1,
    NO_ORIGIN = -1,
    MAX_OP_VALUES = 3,    /* inputs of an op, and likewise outputs */
    MAX_CACHE_GROUPS = 4, /* kinds of attention in one model */
    MAX_EXPERTS = 1024,   /* in one layer */
    ROW_ALIGNMENT = 32,   /* rows are padded to a multiple of this many floats */
};

enum row_space {
    ROWS_TOKENS,  /* all the tokens of a step */
    ROWS_OUTPUTS, /* those that need logits; the inputs that are pooled; or a tower's results */
    ROWS_GIVEN,   /* the rows of numbers that a step brings, where they are not its tokens */
    ROW_SPACES,
};

struct columns {
    int first, count;
};

enum activation {
    ACTIVATION_NONE,
    ACTIVATION_SILU,
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_GELU_QUICK,
    ACTIVATION_RELU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
    ACTIVATIONS,
};

/* With each kind: inputs -> outputs. */
enum op_kind {
    OP_EMBED_TOKENS,    /* -> x */
    OP_EMBED_POSITIONS, /* -> x, which is zero for a position past the table */
    OP_EMBED_TYPES,     /* -> x, by which text of a pair each token is in */
    OP_ANGLES,          /* -> the cosines and then the sines of each token's position */
    OP_NORM,            /* x -> norm(x); or, fused: x, y -> norm(sum), sum, as OP_ADD gives it */
    OP_LINEAR,          /* x -> one output for each weight; or, fused: x -> activation(output) */
    OP_GATED_LINEAR,    /* fused: x -> activation(x weights[0]) * (x weights[1]) */
    OP_ROTARY,          /* x, angles -> x turned */
    OP_ATTENTION,       /* q, k, v -> the mixed values; a causal one stores k and v in the cache */
    OP_ADD,             /* x, y -> x + y * factor */
    OP_SCALE,           /* x -> x * factor */
    OP_CLAMP,           /* x -> x, held between -factor and factor */
    OP_ACTIVATE,        /* x -> activation(x) */
    OP_GATE,            /* x, y -> activation(x) * y */
    OP_UNIT_LENGTH,     /* x -> x / |x| */
    OP_SELECT,          /* x -> its rows that the step's outputs name */
    OP_POOL,            /* x -> for each output, the pooler's modes over its sequence so far */
    OP_CONCATENATE,     /* x, y -> each head of x, followed by that of y */

    /* Around a bank of experts. */
    OP_ROUTE,    /* a router's logits -> routes: the chosen experts' weights, then their numbers */
    OP_DISPATCH, /* x, routes -> a copy of each row for each of its experts */
    OP_MIX,      /* the experts' rows, routes -> each token's weighted sum, best expert first */

    /* In towers. */
    OP_GIVEN,     /* -> the step's given rows */
    OP_SINUSOIDS, /* -> the sines and then the cosines of each token's position, as in Whisper */
    OP_REGROUP,   /* x -> rows that are each made of some neighbouring ones of the same chunk */

    /* Between ranks. */
    OP_GATHER,  /* our share of x -> x */
    OP_SLICE,   /* x -> our share of it */
    OP_COMBINE, /* x, each of whose rows is zero bits on all ranks but one -> those rows */
    OP_SEND,    /* x ->, to the next stage */
    OP_RECEIVE, /* -> x, from the stage before */
    OP_KINDS,
};

/* Row i of a chunk is made of its old rows from first + i * step on. Those that it lacks are zero.
 */
struct regrouping {
    int count, first, step;
    enum {
        REGROUP_JOIN,       /* [count][width] */
        REGROUP_INTERLEAVE, /* [width][count], as a convolution's weights lie */
        REGROUP_AVERAGE,
    } way;
};

/* How a token's experts are chosen from a router's logits. Of equal scores the first wins. A zero
 * picks the default. */
struct routing {
    int experts, top_k;
    enum {
        SCORING_SOFTMAX,
        SCORING_SIGMOID,
    } scoring;
    const struct tensor *bias; /* added to the scores for choosing, but not for weighing */

    /* Unless `groups` is 0, the experts lie in so many equal groups, and only those in the best
     * `top_groups` can be chosen. A group is as good as the sum of its `group_leaders` best. */
    int groups, top_groups, group_leaders;

    bool normalizes; /* the chosen scores are divided by their sum */
    float factor;    /* and then multiplied by this; by default 1 */
};

/* A bank is a run of linear ops that differ only in their weights. They read one value and write
 * the same ones, each its own part. The first stands for all when the plan is run. */
struct bank {
    enum {
        BANK_NONE,
        BANK_EXPERTS, /* each has the rows that were dispatched to it */
        BANK_HEADS,   /* each has the columns of one head */
    } kind;
    int index, count;
};
