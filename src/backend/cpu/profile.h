/* `--profile`: where the time of steps goes, and how near each op comes to the machine's limit.
 * Steps that only decode are summed apart from those that read prompts. */
#pragma once

#include "backend/cpu/state.h"

struct profile *profile_create(const struct plan *plan);

/* Measures the machine, logs the tables, and frees the profile. That takes two seconds and 1 GiB,
 * and needs no more of the back end's memory. */
void profile_finish(struct cpu *cpu);

/* Each charges the time since the last call of any of them. The first is for the step's start,
 * and charges nothing if the engine may have been idle. The last two need no profile. */
void profile_step(const struct cpu *cpu);
void profile_op(const struct cpu *cpu, const struct op *op);
void profile_head(const struct cpu *cpu, int rows);
void profile_sampler(const struct cpu *cpu);
