/* The product with integer weights, for one tier. A block's weights are unpacked into registers and
 * stay there while the tile's rows pass, so the sums wait in memory. A tile is [blocks][rows]. */
#pragma once

#include "backend/cpu/kernels/dots.h"
#include "backend/cpu/kernels/prefetch.h"
#include "base/memory.h"

enum {
    PANEL_VECTORS = 2 * CELL_VECTORS,
    HELD_VECTORS = LANES == 8 ? 1 : 2, /* whose weights fit the registers at once */
#if defined(HAS_DOT_FOUR)
    ROWS_ABREAST = 4,
#else
    ROWS_ABREAST = 2,
#endif
};

/* All but `rows` are constants, so each shape gets its own code. */
struct shape {
    enum coding coding;
    bool compact, round;
    int rows;
    bool ends_run; /* at this block */
};

/* Whether a run may have several blocks. */
INLINE bool has_long_runs(struct shape shape)
{
    return is_turned((struct format){.coding = shape.coding, .compact = shape.compact});
}

/* One row's results so far. */
struct row_sums {
    vector scaled[PANEL_VECTORS];
    int_vector of_run[PANEL_VECTORS];
};

struct scaling {
    vector scale, zero;
};

/* These two are for the panel's vector `v`. */
INLINE struct scaling load_scaling(struct shape shape, const char *header, int v)
{
    if (!shape.compact) {
        const bit_vector words = (bit_vector)vector_load(header + v * sizeof(vector));
        return (struct scaling){(vector)(words & ~0xffu),
                                __builtin_convertvector((int_vector)(words << 24) >> 24, vector)};
    }
    const bit_vector words = vector_load_halves(header + v * sizeof(half_vector));
    const int_vector zero =
        shape.coding == CODING_INT8 ? (int_vector)(words << 28) >> 25 : (int_vector)words & 15;
    return (struct scaling){(vector)(((words & ~15u) << 13) + (COMPACT_EXPONENT_BIAS << 23)),
                            __builtin_convertvector(zero, vector)};
}

INLINE bit_vector load_quad(struct shape shape, const char *block, int v, int quad)
{
    const char *first =
        block + v / CELL_VECTORS * block_bytes_of(shape.coding) + v % CELL_VECTORS * sizeof(vector);
    if (shape.coding == CODING_INT8)
        return (bit_vector)vector_load(first + quad * LINE);
    return (bit_vector)vector_load(first + quad / 2 * LINE) >> quad % 2 * 4 & 0x0f0f0f0f;
}

/* What one block's step has before it. */
struct position {
    const char *header, *block;
    const void *inputs;
    enum streaming streams;
    uintptr_t due; /* to be fetched */
};

/* The fetching is spread over a block's work, in `parts`. */
INLINE void fetch_ahead(struct shape shape, struct position at, int part, int parts)
{
    const int lines = (int)(2 * block_bytes_of(shape.coding) / LINE);
    const int header_lines = (int)(2 * header_bytes_of(shape.compact) / LINE);
    const int first = lines * part / parts, count = lines / parts;
    if (at.streams)
        prefetch_stream(at.streams, at.due, first, count);
    if (at.streams == STREAM_ACROSS_PAGES && part + 1 == parts)
        prefetch_across_pages(at.due, lines, STREAM_PAGES);
    else if (at.streams && part + 1 == parts)
        prefetch_stream(at.streams, at.due, lines, header_lines);
}

INLINE int_vector dot_so_far(const struct row_sums *sums, int v, struct shape shape)
{
    return has_long_runs(shape) ? sums->of_run[v] : (int_vector){0};
}

/* These are whole numbers below 2^24, so taking off the zero's share is exact. */
INLINE vector add_dot(vector sum, int_vector dot, struct scaling scaling,
                      const struct rounded_block *x)
{
    const vector exact =
        vector_fma(-scaling.zero, vector_splat(x->sum), __builtin_convertvector(dot, vector));
    return vector_fma(exact, scaling.scale * x->scale, sum);
}

/* Of one row with the run so far, in some of the panel's vectors. */
struct dots {
    const int_vector *values;
    const struct scaling *scalings;
    int first, count;
};

INLINE void keep_dots(struct row_sums *sums, struct dots dots, const struct rounded_block *x,
                      struct shape shape)
{
    UNROLL
    for (int i = 0; i < dots.count; i++) {
        const int v = dots.first + i;
        if (shape.ends_run)
            sums->scaled[v] = add_dot(sums->scaled[v], dots.values[i], dots.scalings[i], x);
        if (has_long_runs(shape))
            sums->of_run[v] = shape.ends_run ? (int_vector){0} : dots.values[i];
    }
}

/* Some columns of a block, in registers. */
struct held {
    struct scaling scalings[HELD_VECTORS];
    bit_vector weights[HELD_VECTORS][BLOCK_QUADS];
};

/* For a constant number of rows. Their chains of dot products advance side by side, since the
 * processor does not look far enough ahead to overlap them by itself. */
INLINE void multiply_held(struct row_sums *sums, int first, const struct held *held,
                          const struct rounded_block *x, struct shape shape)
{
    int_vector dots[ROWS_ABREAST][HELD_VECTORS];
#if defined(HAS_DOT_FOUR)
    UNROLL
    for (int quad = 0; quad < BLOCK_QUADS; quad++) {
        UNROLL
        for (int row = 0; row < shape.rows; row++) {
            UNROLL
            for (int v = 0; v < HELD_VECTORS; v++)
                dots[row][v] =
                    dot_four(quad ? dots[row][v] : dot_so_far(&sums[row], first + v, shape),
                             held->weights[v][quad], broadcast_quad(x[row].codes[quad]));
        }
    }
#else
    UNROLL
    for (int i = 0; i < shape.rows * HELD_VECTORS; i++)
        dots[i / HELD_VECTORS][i % HELD_VECTORS] =
            dot_so_far(&sums[i / HELD_VECTORS], first + i % HELD_VECTORS, shape) +
            dot_block(held->weights[i % HELD_VECTORS], &x[i / HELD_VECTORS], shape.coding);
#endif
    UNROLL
    for (int row = 0; row < shape.rows; row++)
        keep_dots(&sums[row], (struct dots){dots[row], held->scalings, first, HELD_VECTORS},
                  &x[row], shape);
}

INLINE struct shape with_rows(struct shape shape, int rows)
{
    shape.rows = rows;
    return shape;
}

INLINE void multiply_rounded(struct row_sums *sums, struct shape shape, struct position at,
                             int first)
{
    const uint32_t offset = BYTE_OFFSET * (shape.coding == CODING_INT8);
    struct held held;
    UNROLL
    for (int v = 0; v < HELD_VECTORS; v++) {
        held.scalings[v] = load_scaling(shape, at.header, first + v);
        if (offset)
            held.scalings[v].zero += (float)offset;
        UNROLL
        for (int quad = 0; quad < BLOCK_QUADS; quad++)
            held.weights[v][quad] =
                load_quad(shape, at.block, first + v, quad) ^ offset * 0x01010101;
    }

    const struct rounded_block *x = at.inputs;
    int row = 0;
#pragma GCC unroll 1
    for (; row + ROWS_ABREAST <= shape.rows; row += ROWS_ABREAST)
        multiply_held(sums + row, first, &held, x + row, with_rows(shape, ROWS_ABREAST));
#pragma GCC unroll 1
    for (; row < shape.rows; row++)
        multiply_held(sums + row, first, &held, x + row, with_rows(shape, 1));
}

#if defined(HAS_DOT_QUAD)
INLINE void multiply_row_by_bytes(struct row_sums *sums, struct shape shape, struct position at,
                                  const struct scaling *scalings)
{
    /* The weights would not fit the registers, so they are to be read again for each row. */
    __asm__ volatile("" : "+r"(at.block));
    const struct rounded_block *x = at.inputs;
    int_vector dots[PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        dots[v] = dot_so_far(sums, v, shape) + x->negatives;
    UNROLL
    for (int quad = 0; quad < BLOCK_QUADS; quad++) {
        fetch_ahead(shape, at, quad, BLOCK_QUADS);
        dot_quad(dots, at.block, x, quad);
    }
    keep_dots(sums, (struct dots){dots, scalings, 0, PANEL_VECTORS}, x, shape);
}

INLINE void multiply_bytes(struct row_sums *sums, struct shape shape, struct position at)
{
    struct scaling scalings[PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        scalings[v] = load_scaling(shape, at.header, v);

    multiply_row_by_bytes(&sums[0], shape, at, scalings);
    at.streams = STREAM_NOTHING;
#pragma GCC unroll 1
    for (int row = 1; row < shape.rows; row++) {
        at.inputs = (const struct rounded_block *)at.inputs + 1;
        multiply_row_by_bytes(&sums[row], shape, at, scalings);
    }
}
#endif

/* Takes the inputs by pairs of quads, and in those by their places. */
INLINE void multiply_floats(struct row_sums *sums, struct shape shape, struct position at, int v)
{
    const struct scaling scaling = load_scaling(shape, at.header, v);
#pragma GCC unroll 1
    for (int quad = 0; quad < BLOCK_QUADS; quad += 2) {
        vector weights[8];
        UNROLL
        for (int i = 0; i < 8; i++) {
            const bit_vector codes = load_quad(shape, at.block, v, quad / 2 * 2 + i % 2);
            const int_vector code = (int_vector)(codes << (24 - i / 2 * 8)) >> 24;
            weights[i] = (__builtin_convertvector(code, vector) - scaling.zero) * scaling.scale;
        }
        const float *x = (const float *)at.inputs + quad;
        for (int row = 0; row < shape.rows; row++, x += BLOCK) {
            vector sum = sums[row].scaled[v];
            UNROLL
            for (int i = 0; i < 8; i++)
                sum = vector_fma(weights[i], vector_splat(x[i / 2 * BLOCK_QUADS + i % 2]), sum);
            sums[row].scaled[v] = sum;
        }
    }
}

INLINE void multiply_block(struct row_sums *sums, struct shape shape, struct position at)
{
#if defined(HAS_DOT_QUAD)
    if (shape.round && shape.coding == CODING_INT8) {
        multiply_bytes(sums, shape, at);
        return;
    }
#endif
    const int held = shape.round ? HELD_VECTORS : 1;
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v += held) {
        fetch_ahead(shape, at, v / held, PANEL_VECTORS / held);
        if (shape.round)
            multiply_rounded(sums, shape, at, v);
        else
            multiply_floats(sums, shape, at, v);
    }
}

INLINE void store_sums(const struct product *p, struct row_sums *sums)
{
    for (int row = 0; row < p->rows; row++) {
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) {
            const float *bias = p->biases[v / CELL_VECTORS];
            vector sum = sums[row].scaled[v];
            if (bias)
                sum += vector_load(bias + v % CELL_VECTORS * LANES);
            vector_store(p->out + row * p->out_stride + v * LANES, sum);
        }
    }
}

INLINE void multiply_panel(const struct product *p, struct shape shape)
{
    struct row_sums sums[INTEGER_TILE_ROWS];
    for (int row = 0; row < shape.rows; row++) {
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) {
            sums[row].scaled[v] = (vector){0};
            if (has_long_runs(shape))
                sums[row].of_run[v] = (int_vector){0};
        }
    }

    const size_t input_bytes = packed_block_bytes(shape.round);
    const size_t block_bytes = 2 * block_bytes_of(shape.coding);
    struct position at = {.block = p->columns[0], .inputs = p->tile, .streams = p->streams};
    struct fetched fetched = {0};
    uintptr_t ahead = (uintptr_t)p->prefetch;
    for (int block = 0, left = 0; block < p->chunks; block++, left--) {
        at.due = (uintptr_t)at.block + STREAM_DISTANCE;
        if (left == 0) {
            at.header = at.block;
            at.block += 2 * header_bytes_of(shape.compact);
            left = p->format.group_blocks;
        }
        prefetch_scattered(p, &fetched);
        for (int i = 0; !p->streams && i < p->prefetch_lines; i++, ahead += LINE)
            prefetch_to_l2(ahead);

        struct shape ending = shape;
        ending.ends_run = true;
        if (shape.round && has_long_runs(shape) && left > 1)
            multiply_block(sums, shape, at);
        else
            multiply_block(sums, ending, at);
        at.block += block_bytes;
        at.inputs = (const char *)at.inputs + shape.rows * input_bytes;
    }
    store_sums(p, sums);
}

INLINE void multiply_format(const struct product *product, enum coding coding, bool compact)
{
    const struct product p = *product;
    if (!p.format.round)
        multiply_panel(&p, (struct shape){coding, compact, .round = false, .rows = p.rows});
    else if (p.rows == 1)
        multiply_panel(&p, (struct shape){coding, compact, .round = true, .rows = 1});
    else
        multiply_panel(&p, (struct shape){coding, compact, .round = true, .rows = p.rows});
}

#define DEFINE_MULTIPLY(name, coding, compact)                                                     \
    static void name(const struct product *product)                                                \
    {                                                                                              \
        multiply_format(product, coding, compact);                                                 \
    }

DEFINE_MULTIPLY(multiply_int8, CODING_INT8, false)
DEFINE_MULTIPLY(multiply_int4, CODING_INT4, false)
DEFINE_MULTIPLY(multiply_compact_int8, CODING_INT8, true)
DEFINE_MULTIPLY(multiply_compact_int4, CODING_INT4, true)

static void multiply(const struct product *product)
{
    static void (*const by_format[CODINGS][2])(const struct product *) = {
        [CODING_INT8] = {multiply_int8, multiply_compact_int8},
        [CODING_INT4] = {multiply_int4, multiply_compact_int4},
    };
    by_format[product->format.coding][product->format.compact](product);
}
