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

/* Appends an op, which is named after the scope, and gives it an output with the rows of its
 * first input. */
value recorder_add(scope s, struct op op, struct axis axis);

/* As `checkpoint_take` and its sibling, within a module. NULL after an error. */
const struct tensor *recorder_take(scope module, const char *name, int rows, int columns);
const struct tensor *recorder_take_as_matrix(scope module, const char *name, const int *shape,
                                             int rows);

/* The weight and the bias of a linear that reads `x`. */
struct weight recorder_take_linear(scope module, value x, int outputs);
