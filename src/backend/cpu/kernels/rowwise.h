/* The kernels that work along one row, for one tier. Those without a sum are plain loops, which
 * the compiler vectorizes without changing a bit. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector.h"

static void add(float *restrict out, const float *x, const float *y, float factor, int count)
{
    for (int i = 0; i < count; i++)
        out[i] = x[i] + y[i] * factor;
}

/* Choosing flushes a denormal on x86 and keeps it on Arm. The addition flushes it on both. */
static void clamp(float *restrict out, const float *x, float limit, int count)
{
    for (int i = 0; i < count; i++) {
        const float raised = x[i] < -limit ? -limit : x[i];
        out[i] = (raised > limit ? limit : raised) + 0.0f;
    }
}

static void scale_by(float *x, float factor, int count)
{
    for (int i = 0; i < count; i += LANES)
        vector_store(x + i, vector_load(x + i) * factor);
}

static void soft_cap(float *x, float cap, int count)
{
    float inverse = 1 / cap;
    for (int i = 0; i < count; i += LANES)
        vector_store(x + i, vector_tanh(vector_load(x + i) * inverse) * cap);
}

static void rotate(float *restrict out, const float *x, const float *angles, int size)
{
    int half = size / 2;
    for (int i = 0; i < half; i++)
        out[i] = x[i] * angles[i] - x[half + i] * angles[half + i];
    for (int i = 0; i < half; i++)
        out[half + i] = x[half + i] * angles[i] + x[i] * angles[half + i];
}

INLINE void accumulate(struct lanes *sums, const float *x, float center, int power)
{
    UNROLL
    for (int v = 0; v < CELL_VECTORS; v++) {
        vector term = vector_load(x + v * LANES) - center;
        sums->parts[v] =
            power == 2 ? vector_fma(term, term, sums->parts[v]) : sums->parts[v] + term;
    }
}

/* The mean of (x - center)^power, for a power of 1 or 2. */
INLINE float moment(const float *x, int count, float center, int power)
{
    struct lanes sums = {0};
    int done = 0;
    for (; done + CELL <= count; done += CELL)
        accumulate(&sums, x + done, center, power);
    if (done < count) {
        float padded[CELL];
        for (int i = 0; i < CELL; i++)
            padded[i] = done + i < count ? x[done + i] : center;
        accumulate(&sums, padded, center, power);
    }
    return lanes_total(sums) / (float)count;
}

static void normalize(float *restrict out, const float *x, const struct normalization *settings)
{
    const struct normalization norm = *settings;
    float center = norm.centered ? moment(x, norm.size, 0, 1) : 0;
    float scale = 1 / sqrtf(moment(x, norm.size, center, 2) + norm.eps);
    if (norm.bias) {
        for (int i = 0; i < norm.size; i++)
            out[i] = (x[i] - center) * scale * norm.gain[i] + norm.bias[i];
    } else {
        for (int i = 0; i < norm.size; i++)
            out[i] = (x[i] - center) * scale * norm.gain[i];
    }
}
