/* Takes the back end's place in a build without the CUDA toolkit. */
#include "backend/cuda/cuda.h"

struct backend *cuda_create(const struct plan *plan, struct backend_options options,
                            struct error *error)
{
    error_set(error, ERROR_NOT_FOUND,
              "this build has no CUDA kernels; install the CUDA toolkit, and build again");
    return NULL;
}
