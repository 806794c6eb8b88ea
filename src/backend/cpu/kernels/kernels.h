/* The table of CPU kernels. It is compiled once for each instruction set, and all give the same
 * bits, provided that denormals are flushed, as they are on the thread pool. Kernels run on the
 * calling thread, and outputs must not overlap inputs unless a comment allows it. */
#pragma once

#include <stdbool.h>

#include "backend/cpu/kernels/lean.h"

enum {
    MAX_TILE_ROWS = 12,
    MAX_SHRINK_ROWS = 16,

    /* How far ahead a kernel that waits for memory fetches. Zen 5 loses a tenth with half or twice
     * as much. */
    STREAM_DISTANCE = 7 << 10,

    /* After the outputs of a partial attention result come its largest score and its sum. */
    PARTIAL_MAXIMUM = 0,
    PARTIAL_SUM = 1,
    PARTIAL_EXTRA = CELL,
};

/* The arithmetic of a product. */
struct format {
    enum dtype dtype; /* of the cells */

    /* The left-hand side is rounded: to 8 bits for integers, and otherwise to bfloat16. */
    bool round;

    /* Unless this is CODING_NONE, the cells hold such codes, whatever the type says. */
    enum coding coding;
    int group_blocks; /* that share a header, as integers.h says */
    bool compact;
};

/* For floats of any size. */
static inline size_t format_cell_bytes(struct format format)
{
    return format.coding == CODING_FP8 ? CELL * CELL : cell_bytes(format.dtype);
}

/* How a product fetches cells that come from memory as fast as it can use them. */
enum streaming {
    STREAM_NOTHING,
    STREAM_TO_L1,
    STREAM_TO_L2,
    STREAM_ACROSS_PAGES,
    STREAMINGS,
};

struct extent {
    const char *start, *end;
};

/* out[rows][PANEL] = tile[rows][chunks * CELL] x cells + bias. Sums start from zero and take the
 * inputs in order, except that with bfloat16 and FP8 the odd one of each pair comes first. An FP8
 * code counts as its value over FP8_TO_HALF. */
struct product {
    struct format format;
    int rows; /* at most `tile_rows` */
    int chunks;
    const float *tile; /* from `pack` */

    /* Chunk i's two cells lie at columns[0] and columns[1], plus chunk_offsets[i] or, if that is
     * NULL, plus i * chunk_stride. */
    const char *columns[2];
    size_t chunk_stride;
    const size_t *chunk_offsets;

    const float *biases[2]; /* [CELL] for each of the columns, or NULL */
    float *out;
    size_t out_stride;

    /* Memory that will be needed next; an even number of lines is fetched with each chunk. They
     * follow one another, unless there are offsets for the chunks. */
    const char *prefetch;
    int prefetch_lines;
    const size_t *prefetch_offsets;

    /* More such memory, in pieces that are not empty; `scattered_lines` come with each chunk. */
    const struct extent *scattered;
    int scattered_count, scattered_lines;

    /* If it streams, it fetches what lies ahead of its cells in place of the `prefetch`, unless
     * that has offsets. */
    enum streaming streams;

    /* With FP8 or bfloat16, unless this is NULL, each sum is multiplied by its column's of these
     * [PANEL]. The bias comes last. */
    const float *scales;

    /* With scales, the product may start so far into the tile. It then adds to what `out` holds. */
    int first_chunk;

    /* Unless this is NULL, the bfloat16 cells are restored from it on the way, into `restored`,
     * which the columns must describe as a plain panel. It has room for a chunk more than there
     * are, and holds that panel afterwards if the product `keeps` it. */
    const struct lean_panel *lean;
    char *restored;
    bool keeps;
};

/* Up to CELL rows of up to CELL floats. */
struct patch {
    const float *first;
    size_t stride;
    int rows, width;
    bool rows_are_columns; /* of the cell; otherwise they are its inputs */
};

/* out[row][j] = scale * (x[row] . weights[j]). Each sum is kept in 16 lanes, by the input's index,
 * and then the upper half of them is added to the lower until one is left. */
struct shrinking {
    enum dtype dtype;
    const char *weights; /* [count][inputs], each row padded with zeros to a multiple of CELL */
    int count, inputs;
    float scale;
    int rows;
    const float *x[MAX_SHRINK_ROWS];
    float *out[MAX_SHRINK_ROWS];
    const char *next; /* weights that will be needed after these, or NULL */
};

/* What becomes of one row's sums y: (y + thin[rank] x up) * gain + bias. The even ranks and the odd
 * ones are each summed in order from zero, and then added. */
struct term {
    const float *thin;
    const char *up;           /* [cells] cells that have `rank` inputs each */
    const float *gain, *bias; /* [cells][CELL]; either may be NULL */
    enum dtype dtype;
    int rank;  /* even, and may be 0 */
    int cells; /* the sums of later cells stay as they are */
    int run;   /* so many rows, from this one on, differ only in `thin` */
};

static inline size_t term_cell_bytes(const struct term *term)
{
    return dtype_size(term->dtype) * term->rank * CELL;
}

/* Turns some rows of scores into a tile of weights, 2^((score - the row's maximum) * scale). A
 * score of -inf gets exactly 0, even if its row has no other. */
struct weighing {
    struct format format; /* of the product that will take the tile */
    int rows, count;      /* the second is a multiple of CELL */
    const float *scores;
    size_t stride;
    float scale;          /* positive */
    const float *maxima;  /* [rows], if they are known already; or NULL */
    const float *factors; /* [count], for the weights but not their sum; or NULL */
    float *tile;
    float *extras; /* for each row's PARTIAL_MAXIMUM and PARTIAL_SUM */
    size_t extras_stride;
};

struct normalization {
    const float *gain, *bias; /* the bias may be NULL */
    int size;
    float eps;
    bool centered;
};

/* An activation, then a product with `factor` unless that is NULL. `count` is a multiple of CELL.
 * May work in place. */
typedef void activation_kernel(float *out, const float *x, const float *factor, int count);

struct kernels {
    const char *name;
    int tile_rows;
    int one_pass_rows; /* a tile with more passes twice over a panel, for each column of cells */
    bool packs_pairs;  /* a tile for rounded products with bfloat16 takes two bytes a value */

    /* Stores `count` values, padded with zeros to whole chunks, as one of a tile's `rows` rows. The
     * tile takes at most rows * chunks * CELL floats, chunk by chunk. */
    void (*pack)(float *tile, int row, int rows, const float *values, int count, struct format);
    void (*multiply)(const struct product *product);

    /* Stores a patch, padded with zeros, as float32 or bfloat16. */
    void (*fill_cell)(char *cell, enum dtype dtype, const struct patch *patch);

    /* Rounds to either type of 16 bits. */
    void (*narrow)(uint16_t *to, const float *from, int count, enum dtype dtype);

    /* Turns FP8 cells into bfloat16 ones that give the same products. */
    void (*widen)(char *to, const char *cells, int count);

    /* The first writes a panel of bfloat16 cells in fewer bytes, and returns their number; or 0 if
     * its weights differ too much in size. The second gives one chunk back. */
    size_t (*make_lean)(struct lean_panel *panel, const char *cells, int chunks);
    void (*restore)(char *cells, const struct lean_panel *panel, int chunk);

    /* An adapter's A and B. The second works in place on out[rows][CELL], which holds the sums of
     * one cell, with a term for each row. */
    void (*shrink)(const struct shrinking *shrinking);
    void (*expand)(const struct term *terms, int rows, int cell, float *out, size_t out_stride);

    /* x + y * factor, with the product rounded first. */
    void (*add)(float *out, const float *x, const float *y, float factor, int count);

    /* Holds x between -limit and limit, and keeps NaN. */
    void (*clamp)(float *out, const float *x, float limit, int count);

    /* These two work in place, and `count` is a multiple of CELL. The second gives
     * cap * tanh(x / cap), and keeps NaN. */
    void (*scale)(float *x, float factor, int count);
    void (*soft_cap)(float *x, float cap, int count);

    void (*normalize)(float *out, const float *x, const struct normalization *norm);
    activation_kernel *silu, *gelu, *gelu_tanh, *gelu_quick, *relu, *tanh, *sigmoid;

    /* Turns one head. `angles` holds size / 2 cosines and then as many sines. */
    void (*rotate)(float *out, const float *x, const float *angles, int size);

    /* For these three `count` is a multiple of CELL. The maximum passes over NaN. */
    float (*maximum)(const float *x, int count);

    /* x[i] += slope * (first + i), with one rounding; returns the maximum of the results. */
    float (*tilt)(float *x, int count, float slope, int first);

    /* out = 2^((x - maximum) * scale), which is exactly 0 for -inf; returns the sum. May work in
     * place. */
    float (*exponentiate)(float *out, const float *x, int count, float maximum, float scale);

    void (*weigh)(const struct weighing *weighing);

    /* Merges a partial attention result of `width` outputs into `total`. A sum of 0 marks either
     * as empty. */
    void (*merge)(float *total, const float *partial, int width, float scale);

    /* To measure the machine. The first reads `size` bytes, a multiple of 4096; the second runs the
     * format's fastest instruction from registers, and returns the operations done. */
    float (*probe_memory)(const char *memory, size_t size, bool in_order);
    double (*probe_arithmetic)(struct format format, int rounds);
};
