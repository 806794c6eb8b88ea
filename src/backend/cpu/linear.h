/* Runs many small linears as one job, so that they fill many threads and share their barriers. */
#pragma once

#include "backend/cpu/state.h"

enum {
    MAX_LINEAR_JOBS = 32
};

/* As the arguments of `linear_run`. */
struct linear_job {
    const struct matrix *matrix;
    struct rows input, outputs[MAX_OP_VALUES];
};

/* Their matrices must have equally many panels, and their outputs must not overlap. */
void linear_run_all(struct cpu *cpu, const struct linear_job *jobs, int count,
                    activation_kernel *activation);
