/* The CPU back end. */
#pragma once

#include "backend/backend.h"

/* Picks the kernels and starts the threads; reads no weights yet. */
struct backend *cpu_create(const struct plan *plan, struct backend_options options,
                           struct error *error);
