/* How a module's codes, zero points and scales lie in a checkpoint's tensors. packing.c finds that
 * out, and quantized.c reads by it. */
#pragma once

#include "checkpoint/catalog.h"
#include "checkpoint/quantized.h"
#include "checkpoint/scheme.h"

enum {
    MAX_FUSED_PARTS = 3
};

struct packing {
    struct quantized quantized; /* first, so that a tensor's pointer leads here */
    struct scheme scheme;       /* its `rows` is never ROWS_AS_STORED */
    int outputs, inputs, groups;
    const struct tensor *codes, *scales;
    const struct tensor *zeros;     /* NULL if they all lie in the middle */
    int part_ends[MAX_FUSED_PARTS]; /* if fused parts have a scale each: where their outputs end */
    struct stripes *stripes;
};

static inline const struct packing *packing_of(const struct tensor *matrix)
{
    return (const struct packing *)matrix->quantized;
}

static inline int packing_codes_per_word(const struct packing *packing)
{
    return packing->scheme.coding == CODING_INT4 ? 8 : 4;
}

/* Whether the codes of one output are spread over the whole tensor. */
static inline bool packing_is_by_input(const struct packing *packing)
{
    return packing->scheme.layout == LAYOUT_GPTQ || packing->scheme.layout == LAYOUT_AWQ;
}

/* What the quantized modules of a checkpoint share. */
struct packing_source {
    const struct catalog *catalog;
    const struct schemes *schemes;
    struct config model;
    struct stripes *stripes;
    struct arena *arena;
    enum dtype dtype;
};

/* The tensor that holds the codes for "MODULE.weight", or NULL if that is not a quantized one. */
struct tensor *packing_find_codes(const struct catalog *catalog, const char *name);

/* Checks the tensors that stand for such a matrix against its shape and its scheme, and marks them
 * as used. Returns the matrix, or NULL with the cause in the error of `source->model`. */
struct tensor *packing_take(const struct packing_source *source, const struct tensor *wanted);
