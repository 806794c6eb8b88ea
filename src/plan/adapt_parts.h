/* What the files that fit an adapter give one another. The first error sticks. */
#pragma once

#include "plan/adapt.h"

struct fitting {
    const struct plan *plan;
    struct adapter_files *files;
    int max_rank;
    struct error *error;
    bool has_convolutions;
};

/* adapt.c. Checks a tensor's type and its shape, [rows][columns] or else [columns] if `rows` is 0,
 * and marks it as used. NULL gives NULL, and so does a tensor that does not fit. */
const struct tensor *fitting_take(const struct fitting *fitting, struct tensor *tensor, int rows,
                                  int columns);

/* Takes a module's A and B and what comes with them, if it has any, for a matrix of this shape. It
 * may stack those of so many experts. */
struct factor_shape {
    int inputs, outputs, experts;
};

void fitting_take_factors(const struct fitting *fitting, const struct adapter_module *module,
                          struct factor_shape shape, struct change *change);

/* Fills in all that an adapter does to a linear's weight under that weight's own name. */
void fitting_take_linear(const struct fitting *fitting, struct change *change);

/* adapt_banks.c. The same for a weight that has a role. */
void fitting_take_expert(const struct fitting *fitting, struct change *change);
void fitting_take_absorbed(const struct fitting *fitting, struct change *change);

/* adapt_vocabulary.c. Sets the columns and the replacements of the two changes that have the
 * vocabulary for their columns. `head` is NULL for a plan without one. */
void fitting_take_vocabulary(const struct fitting *fitting, struct change *embedding,
                             struct change *head);
