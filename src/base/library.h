/* Shared libraries that are loaded only when a flag needs them, so that the program starts as fast,
 * and runs, without them. */
#pragma once

#include <stddef.h>

#include "base/error.h"

struct symbol {
    const char *name;
    size_t offset; /* of its pointer in the caller's table */
};

/* Fills `table` from a list that ends with a NULL name. The library stays loaded. `advice` says
 * what to install. */
bool library_load(const char *file, const struct symbol *symbols, void *table, const char *advice,
                  struct error *error);
