/* A matrix [outputs][inputs] that a checkpoint stores as codes, in whichever format. Its tensor has
 * the type float32, and `tensor_read` gives the weights that the codes stand for. */
#pragma once

#include "base/coding.h"
#include "checkpoint/tensor.h"

enum {
    GROUP_UNIT = 32
};

/* The inputs are taken in `order`, and cut into groups of `group`, of which the last may be short.
 * Within a group and an output, a weight is (code - zero) * scale or, for FP8, code * scale. */
struct quantized {
    enum coding coding;
    int group;            /* a multiple of GROUP_UNIT */
    const int32_t *order; /* [inputs]: the input at each place; NULL if that is its own */
    enum dtype dtype;     /* of the model, as its config says */
};

/* Some outputs of such a matrix. Integer codes and zeros are unsigned, each in a byte. */
struct codes {
    int first, count;
    uint8_t *codes; /* [count][inputs], in the order */
    uint8_t *zeros; /* [count][groups]; left alone for FP8 */
    float *scales;  /* [count][groups] */
};

/* Any thread may call. Some formats store a matrix input by input, so ask for hundreds at once. */
bool quantized_read(const struct tensor *matrix, const struct codes *to, struct error *error);
