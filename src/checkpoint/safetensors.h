/* One safetensors file: a JSON table of tensors, and then their bytes. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "base/dtype.h"

enum {
    MAX_TENSOR_RANK = 8
};

struct tensor {
    const char *name;
    const char *path; /* of its file */
    int descriptor;   /* of its file; -1 for an invented tensor */
    uint64_t offset;  /* of its first byte in the file; an invented tensor's seed */
    enum dtype dtype;
    const char *dtype_text; /* as the file spells it */
    int rank;
    int64_t shape[MAX_TENSOR_RANK];
    bool used;
};

typedef ARRAY(struct tensor *) tensor_array;

/* Checks the file's table against its size, and appends its tensors, which live in `arena`, as
 * `path` must. Returns the open descriptor, or -1. Errors begin with the path. */
int safetensors_open(const char *path, struct arena *arena, tensor_array *tensors,
                     struct error *error);

/* Reads elements [first, first + count) in the tensor's own type. Any thread may call. */
bool safetensors_read(const struct tensor *tensor, size_t first, size_t count, void *to,
                      struct error *error);
