/* The softmax of attention and of the sampler, for one tier. */
#pragma once

#include "backend/cpu/kernels/product.h"

INLINE float largest_lane(struct lanes best)
{
    for (int v = 1; v < CELL_VECTORS; v++)
        best.parts[0] = vector_max(best.parts[v], best.parts[0]);
    vector x = best.parts[0];
    UNROLL
    for (int apart = LANES / 2; apart > 0; apart /= 2)
        x = vector_max(vector_swap(x, apart), x);
    return x[0] + 0.0f; /* whichever zero came first, give the positive one */
}

INLINE void take_maxima(struct lanes *best, const float *x)
{
    UNROLL
    for (int v = 0; v < CELL_VECTORS; v++)
        best->parts[v] = vector_max(vector_load(x + v * LANES), best->parts[v]);
}

static inline float maximum(const float *x, int count)
{
    struct lanes even, odd;
    for (int v = 0; v < CELL_VECTORS; v++)
        even.parts[v] = odd.parts[v] = vector_splat(-INFINITY);
    for (int i = 0; i + CELL < count; i += 2 * CELL) {
        take_maxima(&even, x + i);
        take_maxima(&odd, x + i + CELL);
    }
    if (count > 0)
        take_maxima(&even, x + count - CELL);
    for (int v = 0; v < CELL_VECTORS; v++)
        even.parts[v] = vector_max(odd.parts[v], even.parts[v]);
    return largest_lane(even);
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

/* Exact for finite weights that are not denormal, which is all that a softmax gives. */
INLINE void pack_weights(float *tile, size_t index, vector weights, struct format format)
{
#if HAS_PAIR_PRODUCTS && !defined(EMULATED)
    if (arithmetic_of(format) == PAIR_PRODUCTS) {
        const __m256bh halves = _mm512_cvtneps_pbh(weights);
        memcpy(tile + index / 2, &halves, sizeof halves);
        return;
    }
#endif
    pack_vector(tile, index, weights, format);
}

/* One row of a weighing, as far as it has come. */
struct weighed {
    const float *scores;
    int row;
    float largest;
    struct lanes sums;
};

/* A constant number of vectors, from the `first` score on, in whole cells. */
INLINE void weigh_vectors(const struct weighing *w, struct weighed *row, int first, int count)
{
    vector x[ABREAST];
    UNROLL
    for (int v = 0; v < count; v++)
        x[v] = (vector_load(row->scores + first + v * LANES) - row->largest) * w->scale;
    vectors_exp2(x, count);

    UNROLL
    for (int v = 0; v < count; v++) {
        const int at = first + v * LANES;
        row->sums.parts[v % CELL_VECTORS] += x[v];
        if (w->factors)
            x[v] = vector_select(vector_load(row->scores + at) == -INFINITY, x[v],
                                 x[v] * vector_load(w->factors + at));
        const size_t cell =
            (size_t)first * w->rows + ((size_t)v / CELL_VECTORS * w->rows + row->row) * CELL;
        pack_weights(w->tile, cell + v % CELL_VECTORS * LANES, x[v], w->format);
    }
}

INLINE void weigh_rows(const struct weighing *w, const float *largest)
{
    for (int i = 0; i < w->rows; i++) {
        struct weighed row = {w->scores + i * w->stride, i, largest[i]};
        int done = 0;
        for (; done + ABREAST * LANES <= w->count; done += ABREAST * LANES)
            weigh_vectors(w, &row, done, ABREAST);
        for (; done < w->count; done += CELL)
            weigh_vectors(w, &row, done, CELL_VECTORS);

        float *extra = w->extras + i * w->extras_stride;
        extra[PARTIAL_MAXIMUM] = largest[i];
        extra[PARTIAL_SUM] = lanes_total(row.sums);
    }
}

static void weigh(const struct weighing *weighing)
{
    struct weighing w = *weighing;
    float largest[MAX_TILE_ROWS];
    for (int row = 0; row < w.rows; row++) {
        const float *scores = w.scores + row * w.stride;
        largest[row] = w.maxima ? w.maxima[row] : maximum(scores, w.count);
        largest[row] = largest[row] == -INFINITY ? 0 : largest[row];
    }

    /* The usual case gets code of its own. */
    if (!w.factors && w.format.dtype == DTYPE_BF16 && w.format.round) {
        w.factors = NULL;
        w.format = (struct format){DTYPE_BF16, .round = true};
        weigh_rows(&w, largest);
    } else {
        weigh_rows(&w, largest);
    }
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
