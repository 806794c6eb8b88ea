/* Chooses the kernels to run. */
#pragma once

#include "backend/cpu/kernels/integers.h"
#include "base/error.h"

/* The fastest that this CPU has, or those that the variable SAMEWISE_KERNELS names. */
const struct kernels *select_kernels(struct error *error);

/* The fastest that go with those. */
const struct integer_kernels *select_integer_kernels(const struct kernels *kernels);
