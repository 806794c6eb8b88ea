/* One tier's run through the checks. */
#pragma once

#include <math.h>
#include <stdio.h>

#include "backend/cpu/kernels/tiers.h"
#include "base/memory.h"
#include "base/random.h"

enum {
    OUT_STRIDE = PANEL + CELL
};

static const float GUARD = -12345;

struct trial {
    const char *name;
    struct random random;
    uint64_t digest;
    int failures;
    const struct kernels *kernels;
    const struct integer_kernels *integers;
};

/* Mostly ordinary numbers, with zeros, denormals and numbers whose products are denormal. */
static inline void fill(struct trial *trial, float *values, int count, float scale)
{
    for (int i = 0; i < count; i++) {
        float value = (float)(2 * random_unit(&trial->random) - 1) * scale;
        const float rare[] = {0, -0.0f, 0x1.4p-130f, 0x1.4p-65f, -0x1.8p-64f};
        size_t kind = random_below(&trial->random, 40);
        values[i] = kind < COUNT_OF(rare) ? rare[kind] : value;
    }
}

static inline void expect(struct trial *trial, const char *kernel, float actual, double wanted,
                          double tolerance)
{
    trial->digest = random_mix(trial->digest + float_to_bits(actual));
    if (actual == wanted || fabs(actual - wanted) <= tolerance)
        return;
    if (trial->failures++ < 10)
        printf("%s %s: %.9g instead of %.9g\n", trial->name, kernel, actual, wanted);
}

/* check_codes.c: the first for a tier of `kernels`, and the second for one of `integers`. */
void check_fp8(struct trial *trial);
void check_integers(struct trial *trial);

/* Each in the file of its name. */
void check_lean(struct trial *trial);
void check_weigh(struct trial *trial);
