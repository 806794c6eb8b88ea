/* The passes that rewrite a recorded plan, in the order in which they run. None of them knows a
 * model family, and none but the first changes a bit of any result. */
#pragma once

#include "plan/plan.h"

/* Marks the weights that are turned into codes as they are loaded. */
struct quantizing {
    const char *method, *ignored; /* --quantization and --quantization-ignore; each may be NULL */
    struct stored_quantization stored;
};

bool plan_quantize(struct plan *plan, struct quantizing wanted, struct error *error);

/* Ops that no attention depends on run only on the rows of a step's outputs. For a prompt this
 * saves most of the last layer. */
void plan_prune(struct plan *plan);

/* Joins sibling linears, an activation or a gate with its linears, and an addition with the norm
 * after it. */
void plan_fuse(struct plan *plan);

/* Makes the plan of one rank from a finished one, which must outlive it. `part` starts zeroed, and
 * must be freed even on failure. It is placed. */
bool plan_divide(struct plan *part, const struct plan *whole, struct share share,
                 struct error *error);

/* Whether so many ranks and stages can divide the plan. */
bool plan_check_share(const struct plan *plan, struct share share, struct error *error);

/* The two steps of `plan_divide`. The first gives each rank of a stage some outputs of every linear
 * and some heads of every attention, and gathers a value where an op needs all of it. No sum is
 * ever split. The second keeps the ops of our stage, and passes on the values that live longer. */
void plan_shard(struct plan *plan);
void plan_stage(struct plan *plan);

/* The layers of the share's stage. */
struct columns plan_layers_of(const struct plan *whole, struct share share);

/* Gives each value its place in one buffer, and each attention op its place in the KV cache. */
bool plan_place(struct plan *plan, struct error *error);
