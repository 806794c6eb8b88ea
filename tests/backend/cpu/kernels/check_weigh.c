/* Checks that a tile's softmax has the bits of the kernels that work on one row. */
#include "trial.h"

enum {
    ROWS = 60, /* a multiple of every tier's tile */
    MAX_COUNT = 5 * CELL,
};

struct operands {
    float scores[ROWS][MAX_COUNT], maxima[ROWS], factors[MAX_COUNT];
};

/* Some rows are all masked, and the second key is masked in all, with a factor of NaN. */
static void make_operands(struct trial *trial, struct operands *o, int count)
{
    fill(trial, o->factors, count, 2);
    o->factors[1] = NAN;
    for (int row = 0; row < ROWS; row++) {
        fill(trial, o->scores[row], count, row % 2 ? 5 : 500);
        for (int i = 0; i < count; i++)
            o->scores[row][i] = i == 1 || row % 7 == 3 ? -INFINITY : o->scores[row][i];
        o->maxima[row] = trial->kernels->maximum(o->scores[row], count);
    }
}

static void check_tile(struct trial *trial, struct weighing w, const float *maxima)
{
    float tile[MAX_TILE_ROWS * MAX_COUNT] = {0}, wanted[MAX_TILE_ROWS * MAX_COUNT] = {0};
    float extras[MAX_TILE_ROWS][PARTIAL_EXTRA];
    w.tile = tile;
    w.extras = extras[0];
    w.extras_stride = PARTIAL_EXTRA;
    trial->kernels->weigh(&w);

    for (int row = 0; row < w.rows; row++) {
        const float *scores = w.scores + row * w.stride;
        const float largest = maxima[row] == -INFINITY ? 0 : maxima[row];
        float weights[MAX_COUNT];
        const float sum = trial->kernels->exponentiate(weights, scores, w.count, largest, w.scale);
        expect(trial, "weigh's maximum", extras[row][PARTIAL_MAXIMUM], largest, 0);
        expect(trial, "weigh's sum", extras[row][PARTIAL_SUM], sum, 0);
        for (int i = 0; w.factors && i < w.count; i++)
            weights[i] = scores[i] == -INFINITY ? 0 : weights[i] * w.factors[i];
        trial->kernels->pack(wanted, row, w.rows, weights, w.count, w.format);
    }
    for (size_t i = 0; i < COUNT_OF(tile); i++) {
        if (float_to_bits(tile[i]) != float_to_bits(wanted[i]))
            expect(trial, "weigh", tile[i], NAN, 0);
    }
}

void check_weigh(struct trial *trial)
{
    const struct format formats[] = {{DTYPE_F16}, {DTYPE_BF16, .round = true}};
    for (int i = 0; i < 40; i++) {
        struct operands o;
        struct weighing w = {formats[i & 1], .count = (1 + i % 5) * CELL, .stride = MAX_COUNT,
                             .scale = 0.3f, .factors = i & 2 ? o.factors : NULL};
        make_operands(trial, &o, w.count);
        for (int first = 0; first < ROWS; first += w.rows) {
            w.rows = MIN_OF(MIN_OF(1 + i % 13, trial->kernels->tile_rows), ROWS - first);
            w.scores = o.scores[first];
            w.maxima = i & 4 ? o.maxima + first : NULL;
            check_tile(trial, w, o.maxima + first);
        }
    }
}
