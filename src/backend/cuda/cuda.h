/* The back end for NVIDIA's GPUs. */
#pragma once

#include "backend/backend.h"

/* Reads no weights yet. ERROR_NOT_FOUND means that this machine or this build has no GPU. */
struct backend *cuda_create(const struct plan *plan, struct backend_options options,
                            struct error *error);
