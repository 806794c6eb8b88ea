/* One safetensors file: a JSON table of tensors, and then their bytes. */
#pragma once

#include "checkpoint/tensor.h"

/* Checks the file's table against its size, and appends its tensors, which live in `arena`, as
 * `path` must. Returns the open descriptor, or -1. Errors begin with the path. */
int safetensors_open(const char *path, struct arena *arena, tensor_array *tensors,
                     struct error *error);

/* Reads elements [first, first + count) in the tensor's own type. Any thread may call. */
bool safetensors_read(const struct tensor *tensor, size_t first, size_t count, void *to,
                      struct error *error);
