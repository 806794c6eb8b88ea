/* Tensors by name. Starts as `{0}`, and does not own the tensors. */
#pragma once

#include <jansson.h>

#include "checkpoint/tensor.h"

struct catalog {
    tensor_array tensors;
    json_t *indices; /* into `tensors`, by name */
};

void catalog_add(struct catalog *catalog, struct tensor *tensor);

/* NULL if there is none. */
struct tensor *catalog_find(const struct catalog *catalog, const char *name);

/* Finds "MODULE.NAME". */
struct tensor *catalog_find_in(const struct catalog *catalog, struct str module, const char *name);

void catalog_free(struct catalog *catalog);
