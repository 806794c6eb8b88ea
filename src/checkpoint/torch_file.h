/* One file that torch.save wrote of a state dict: a zip or, before PyTorch 1.6, a row of pickles.
 * No code from it is run. */
#pragma once

#include "checkpoint/tensor.h"

/* Checks the file's tensors against its size, and appends them. They live in `arena`, as `path`
 * must, and no float tensor is larger than the file. Returns the open descriptor, or -1. Errors
 * begin with the path. Any thread may call. */
int torch_file_open(const char *path, struct arena *arena, tensor_array *tensors,
                    struct error *error);
