/* Measures what the machine can do at best: the memory bandwidth that bounds decoding, and the
 * arithmetic peaks that bound prefill. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "base/pool.h"

/* All for one second, on all threads. A multiplication and an addition are two operations. */
struct ceilings {
    double bytes;
    double float32, bfloat16, int8;
};

/* Repeats each measurement for `seconds`. */
bool ceilings_measure(struct ceilings *ceilings, const struct kernels *kernels, struct pool *pool,
                      double seconds, struct error *error);

/* The peak of the fastest instruction that a format may use. */
static inline double ceilings_peak_of(const struct ceilings *ceilings, struct format format)
{
    if (!format.round)
        return ceilings->float32;
    const bool is_integer = format.coding == CODING_INT8 || format.coding == CODING_INT4;
    return is_integer ? ceilings->int8 : ceilings->bfloat16;
}
