/* How values, weights and steps lie on the GPU. The host and the kernels both include this. Every
 * pointer here is the device's. */
#pragma once

#include "backend/step_parts.h"
#include "base/coding.h"
#include "base/memory.h"

enum {
    WARP = 32,
    SLAB = 64,          /* inputs of a product that lie together */
    SLAB_ROWS = 8,      /* the period of a slab's swizzle */
    PANEL_COLUMNS = 16, /* outputs of a product that lie together */
    SCALED_INPUTS = 32, /* the fewest that share a scale */
};

/* A value. As float32 it is plain rows, `stride` floats apart, which is a multiple of 32.
 *
 * One that only products read is rounded at once, and lies as the tensor cores take it:
 * [width / SLAB][stride rows][SLAB], where a row's eight pieces of 16 bytes are swizzled by its
 * number. `stride` is then a multiple of SLAB_ROWS, and the width one of SLAB. */
struct view {
    void *data;
    enum dtype type;
    int rows, width, stride;
};

/* The weights of a linear, of a bank of them, or of a table: [members][panels][slabs] cells. A cell
 * is 16 columns by 64 inputs, in the order of the tensor cores' registers. Siblings follow one
 * another, each from a fresh panel. A gated panel is 8 columns of the gate and 8 of its factor.
 *
 * A cell of codes ends with [headers][16 columns] words, which give the scale and the zero point of
 * all its inputs or of each half. */
struct gpu_matrix {
    char *cells;
    float *biases;   /* [members][panels][16], or NULL */
    int32_t *order;  /* [members][inputs]: the input at each place; or NULL */
    enum dtype type; /* of the weights; codes are widened to it */
    enum dtype input_type;
    enum coding coding;
    int headers, cell_bytes;
    int inputs, slabs, panels, members;
    int parts, columns[MAX_OP_VALUES];
    int first_panels[MAX_OP_VALUES]; /* of each sibling, unless it is gated */
    bool gated;
    bool has_biases, has_order; /* known before the pointers are */
};

/* The running step. A graph's is padded with tokens whose chunks have a `token_count` of 0; what
 * is computed for those may be anything, but must be kept nowhere. */
struct gpu_step {
    struct step_token *tokens;
    struct step_chunk *chunks;
    struct step_output *outputs;
    int32_t *blocks;
    float *given;        /* [given rows][given_width] */
    int32_t *last_drawn; /* for each slot */
    int given_width;
};

/* How the last OP_DISPATCH sorted its rows. */
struct gpu_dispatch {
    int32_t *first_rows; /* of each expert, and then the end */
    int32_t *chosen;     /* the experts that have rows, and then NO_EXPERT for each other one */
    int32_t *places;     /* [tokens][top_k]: the row of each choice */
    int32_t *experts;    /* of each row */
    int32_t *seats;      /* of each row's adapter */
};

enum {
    NO_EXPERT = -1
};
