/* Steers a step's draws, and keeps slow masks from holding up the other sequences. Those that have
 * them share half of the engine's time, in equal parts. A draw whose turn has not come is
 * postponed: its row runs without a mask, and is taken back like a wrong draft. */
#pragma once

#include "engine/batch.h"

/* Starts as `{0}`. */
struct rationing {
    double debt; /* the seconds that slow masks have taken beyond their half */
    _Atomic uint64_t postponed_draws;
};

/* For the newest batch, whose step may move. If that is steered late, the earlier ones must have
 * been completed. This changes nothing that scheduler_stats reads. */
void rationing_steer(struct rationing *rationing, struct batch *batch);

/* Says how long a step took, with its masks. */
void rationing_pass_time(struct rationing *rationing, double seconds);
