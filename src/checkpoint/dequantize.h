/* The weights that a quantized matrix stands for. */
#pragma once

#include "checkpoint/tensor.h"

/* Keeps the last few runs of outputs that were unpacked from matrices which lie input by input. One
 * of their rows costs as many reads as hundreds do. */
struct stripes *stripes_create(void);
void stripes_free(struct stripes *stripes);

/* Reads elements [first, first + count). Any thread may call. */
bool dequantize(const struct tensor *matrix, size_t first, size_t count, float *to,
                struct error *error);
