/* Turns codes into floats, for the readers that want no codes. */
#include "checkpoint/dequantize.h"

#include <pthread.h>

#include "checkpoint/packing.h"

enum {
    STRIPE_OUTPUTS = 256,
    KEPT_STRIPES = 4, /* so that a few readers do not evict each other */
};

struct stripe {
    const struct tensor *matrix; /* NULL while it holds nothing */
    struct codes codes;
};

struct stripes {
    pthread_mutex_t lock;
    struct stripe kept[KEPT_STRIPES]; /* the one that was used last comes first */
};

struct stripes *stripes_create(void)
{
    struct stripes *stripes = memory_alloc(1, sizeof *stripes);
    pthread_mutex_init(&stripes->lock, NULL);
    return stripes;
}

static void free_codes(struct codes *codes)
{
    free(codes->codes);
    free(codes->zeros);
    free(codes->scales);
}

void stripes_free(struct stripes *stripes)
{
    for (int i = 0; i < KEPT_STRIPES; i++)
        free_codes(&stripes->kept[i].codes);
    pthread_mutex_destroy(&stripes->lock);
    free(stripes);
}

static bool fill(struct codes *codes, const struct tensor *matrix, int first, int count,
                 struct error *error)
{
    const struct packing *packing = packing_of(matrix);
    codes->first = first;
    codes->count = count;
    codes->codes = memory_resize(codes->codes, count, packing->inputs);
    codes->zeros = memory_resize(codes->zeros, count, packing->groups);
    codes->scales = memory_resize(codes->scales, count, packing->groups * sizeof(float));
    return quantized_read(matrix, codes, error);
}

static void widen_output(const struct packing *packing, const struct codes *from, size_t index,
                         float *to)
{
    const uint8_t *codes = from->codes + index * packing->inputs;
    const int32_t *order = packing->quantized.order;
    const bool is_fp8 = packing->scheme.coding == CODING_FP8;
    for (int group = 0, place = 0; group < packing->groups; group++) {
        const float scale = from->scales[index * packing->groups + group];
        const int zero = is_fp8 ? 0 : from->zeros[index * packing->groups + group];
        const int end = MIN_OF(place + packing->quantized.group, packing->inputs);
        for (; place < end; place++)
            to[order ? order[place] : place] =
                scale * (is_fp8 ? float_from_fp8(codes[place]) : (float)(codes[place] - zero));
    }
}

/* Elements [first, end) of the matrix, which must lie within `from`. */
static void widen(const struct packing *packing, const struct codes *from, size_t first, size_t end,
                  float *to)
{
    const size_t inputs = packing->inputs;
    float *row = memory_resize(NULL, inputs, sizeof *row);
    while (first < end) {
        const size_t count = MIN_OF(end - first, inputs - first % inputs);
        widen_output(packing, from, first / inputs - from->first, row);
        memcpy(to, row + first % inputs, count * sizeof *to);
        first += count;
        to += count;
    }
    free(row);
}

/* Under the lock. A reader goes through a matrix in order, so a matrix keeps one stripe. */
static const struct codes *find_stripe(const struct tensor *matrix, int first, struct error *error)
{
    const struct packing *packing = packing_of(matrix);
    struct stripe *kept = packing->stripes->kept;
    int found = 0;
    while (found < KEPT_STRIPES - 1 && kept[found].matrix != matrix)
        found++;
    const struct stripe stripe = kept[found];
    memmove(kept + 1, kept, found * sizeof *kept);
    kept[0] = stripe;

    if (stripe.matrix != matrix || stripe.codes.first != first) {
        const int count = MIN_OF(packing->outputs - first, STRIPE_OUTPUTS);
        kept->matrix = fill(&kept->codes, matrix, first, count, error) ? matrix : NULL;
    }
    return kept->matrix ? &kept->codes : NULL;
}

/* Elements [first, end), which lie within one stripe. */
static bool read_piece(const struct tensor *matrix, size_t first, size_t end, float *to,
                       struct error *error)
{
    const struct packing *packing = packing_of(matrix);
    const int output = (int)(first / packing->inputs);
    if (packing_is_by_input(packing)) {
        pthread_mutex_lock(&packing->stripes->lock);
        const struct codes *codes = find_stripe(matrix, output - output % STRIPE_OUTPUTS, error);
        if (codes)
            widen(packing, codes, first, end, to);
        pthread_mutex_unlock(&packing->stripes->lock);
        return codes != NULL;
    }

    struct codes codes = {0};
    const bool ok =
        fill(&codes, matrix, output, (int)DIVIDE_UP(end, packing->inputs) - output, error);
    if (ok)
        widen(packing, &codes, first, end, to);
    free_codes(&codes);
    return ok;
}

bool dequantize(const struct tensor *matrix, size_t first, size_t count, float *to,
                struct error *error)
{
    const size_t stripe = STRIPE_OUTPUTS * (size_t)matrix->shape[1];
    for (size_t at = first; at < first + count;) {
        const size_t end = MIN_OF(first + count, ROUND_UP(at + 1, stripe));
        if (!read_piece(matrix, at, end, to + (at - first), error))
            return false;
        at = end;
    }
    return true;
}
