/* The constants and plain types of plans, which a GPU's kernels include too. */
#pragma once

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
