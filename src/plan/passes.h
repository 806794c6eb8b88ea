/* The passes that rewrite a recorded plan, in the order in which they run. None of them knows a
 * model family, and none changes a bit of any result. */
#pragma once

#include "plan/plan.h"

/* Ops that no attention depends on run only on the rows of a step's outputs. For a prompt this
 * saves most of the last layer. */
void plan_prune(struct plan *plan);

/* Joins sibling linears, an activation or a gate with its linears, and an addition with the norm
 * after it. */
void plan_fuse(struct plan *plan);

/* Gives each value its place in one buffer, and each attention op its place in the KV cache. */
bool plan_place(struct plan *plan, struct error *error);
