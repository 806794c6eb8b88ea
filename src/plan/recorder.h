/* What the files that record a plan give one another. */
#pragma once

#include "plan/describe.h"

struct recorder {
    struct plan *plan;
    struct checkpoint *checkpoint;
    struct config config;
    struct weight embedding;
    bool bare;                 /* the checkpoint's names lack the "model." of the description's */
    struct recorder *language; /* of the model that this one records a tower for; or NULL */
};

static inline bool recorder_failed(scope s)
{
    return s.recorder->config.error->kind != ERROR_NONE;
}

static inline struct axis recorder_axis(scope s, value x)
{
    return s.recorder->plan->values.items[x.index].axis;
}

/* Refuses an axis that is too large, which then reads as 1. */
int recorder_width(scope s, struct axis axis);

/* Appends an op, which is named after the scope, and gives it an output with the rows of its
 * first input. */
value recorder_add(scope s, struct op op, struct axis axis);

/* As `checkpoint_take` and its sibling, within a module. NULL after an error. */
const struct tensor *recorder_take(scope module, const char *name, int rows, int columns);
const struct tensor *recorder_take_as_matrix(scope module, const char *name, const int *shape,
                                             int rows);

/* The weight and the bias of a linear that reads `x`. */
struct weight recorder_take_linear(scope module, value x, int outputs);

/* A linear of the weight's columns from `first` on. */
value recorder_add_linear(scope s, value x, struct weight weight, int first, struct axis outputs);

/* A linear for each of the bank's weights, and their one output. */
value recorder_add_bank(scope s, value x, const struct weight *weights, struct bank bank,
                        struct axis outputs);

/* `tensor_rows` that last as long as the plan. NULL after an error. */
const struct tensor *recorder_rows(scope s, const struct tensor *matrix, int first, int count);
