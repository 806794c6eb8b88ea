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

INLINE float largest_lane(struct lanes best)
{
    for (int v = 1; v < CELL_VECTORS; v++)
        best.parts[0] = vector_max(best.parts[v], best.parts[0]);
    float result = best.parts[0][0];
    UNROLL
    for (int i = 1; i < LANES; i++)
        result = best.parts[0][i] > result ? best.parts[0][i] : result;
    return result + 0.0f; /* whichever zero came first, give the positive one */
}

static float maximum(const float *x, int count)
{
    struct lanes best;
    for (int v = 0; v < CELL_VECTORS; v++)
        best.parts[v] = vector_splat(-INFINITY);
    for (int i = 0; i < count; i += CELL) {
        UNROLL
        for (int v = 0; v < CELL_VECTORS; v++)
            best.parts[v] = vector_max(vector_load(x + i + v * LANES), best.parts[v]);
    }
    return largest_lane(best);
}

/* The distances are whole numbers below 2^24, so adding to them is exact. */
static float tilt(float *x, int count, float slope, int first)
{
    static const float steps[CELL] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    struct lanes best, distances;
    for (int v = 0; v < CELL_VECTORS; v++) {
        best.parts[v] = vector_splat(-INFINITY);
        distances.parts[v] = vector_load(steps + v * LANES) + (float)first;
    }
    for (int i = 0; i < count; i += CELL) {
        UNROLL
        for (int v = 0; v < CELL_VECTORS; v++) {
            float *at = x + i + v * LANES;
            const vector sum = vector_fma(distances.parts[v], vector_splat(slope), vector_load(at));
            vector_store(at, sum);
            best.parts[v] = vector_max(sum, best.parts[v]);
            distances.parts[v] += (float)CELL;
        }
    }
    return largest_lane(best);
}

static float exponentiate(float *out, const float *x, int count, float largest, float scale)
{
    struct lanes sums = {0};
    for (int i = 0; i < count; i += CELL) {
        UNROLL
        for (int v = 0; v < CELL_VECTORS; v++) {
            vector power = vector_exp2((vector_load(x + i + v * LANES) - largest) * scale);
            vector_store(out + i + v * LANES, power);
            sums.parts[v] += power;
        }
    }
    return lanes_total(sums);
}

static void merge(float *restrict total, const float *restrict partial, int width, float scale)
{
    float *ours = total + width;
    const float *theirs = partial + width;
    if (theirs[PARTIAL_SUM] == 0)
        return;
    if (ours[PARTIAL_SUM] == 0) {
        memcpy(total, partial, (width + PARTIAL_SUM + 1) * sizeof *total);
        return;
    }

    /* The side with the lower maximum is scaled down to the other's. */
    float lead = theirs[PARTIAL_MAXIMUM] - ours[PARTIAL_MAXIMUM];
    float shrink = vector_exp2(vector_splat(-fabsf(lead) * scale))[0];
    float our_weight = lead > 0 ? shrink : 1;
    float their_weight = lead > 0 ? 1 : shrink;
    for (int i = 0; i < width; i++)
        total[i] = total[i] * our_weight + partial[i] * their_weight;
    ours[PARTIAL_SUM] = ours[PARTIAL_SUM] * our_weight + theirs[PARTIAL_SUM] * their_weight;
    if (lead > 0)
        ours[PARTIAL_MAXIMUM] = theirs[PARTIAL_MAXIMUM];
}
