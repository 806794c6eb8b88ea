/* Matrices of codes: their formats, how they are filled, and how single weights are read back. */
#pragma once

#include "backend/cpu/matrix.h"

/* Gives a matrix the weight's coding, if it has one. `dtype` is the one that the user asked for. */
void coded_choose_format(struct matrix *matrix, const struct weight *weight, enum dtype dtype,
                         const struct kernels *kernels);

/* One thread's memory. Starts as `{0}`. */
struct coded_scratch {
    ARRAY(float) floats, stored;
    ARRAY(uint8_t) bytes;
};

void coded_free_scratch(struct coded_scratch *scratch);

/* Some of a sibling's columns, which start at a multiple of CELL. */
struct coded_stripe {
    const struct kernels *kernels;
    const struct matrix *matrix; /* whose memory is zeroed */
    int part;
    const struct weight *weight;
    struct columns columns;
};

/* How many columns a stripe should have. */
int coded_stripe_width(const struct weight *weight, int threads);

/* Repacks the checkpoint's codes, or else quantizes its floats. Denormals must be flushed. */
bool coded_load(const struct coded_stripe *stripe, struct coded_scratch *scratch,
                struct error *error);

/* Writes the weight of each input, `stride` apart, for a column of the matrix seen as one list. */
void coded_read_column(const struct matrix *matrix, int column, float *to, size_t stride);
