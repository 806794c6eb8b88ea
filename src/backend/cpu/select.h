/* Chooses the kernels to run. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "base/error.h"

/* The fastest that this CPU has, or those that the variable SAMEWISE_KERNELS names. */
const struct kernels *select_kernels(struct error *error);
