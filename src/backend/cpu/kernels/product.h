/* The matrix product, for one tier. A tile is laid out as [chunks][rows][CELL], so that the inner
 * loop finds every input at a constant offset. For products of pairs, the inputs are bfloat16. */
#pragma once

#include "backend/cpu/kernels/lean_cells.h"
#include "backend/cpu/kernels/prefetch.h"
#include "base/memory.h"

enum {
    BURSTS = 4, /* of prefetches in a chunk; one long burst would hold up the loads behind it */
};

/* The instruction sequences that the formats come down to. */
enum arithmetic {
    FMA_F32,
    FMA_F16,
    FMA_BF16,
    FMA_FP8,
    PAIR_PRODUCTS, /* the tile holds bfloat16 too */
};

INLINE enum arithmetic arithmetic_of(struct format format)
{
    if (format.coding != CODING_NONE)
        return FMA_FP8;
    if (format.dtype != DTYPE_BF16)
        return format.dtype == DTYPE_F32 ? FMA_F32 : FMA_F16;
    return HAS_PAIR_PRODUCTS && format.round ? PAIR_PRODUCTS : FMA_BF16;
}

/* `index` counts the tile's inputs. */
INLINE void pack_vector(float *tile, size_t index, vector x, struct format format)
{
    if (format.round)
        x = vector_round_to_bf16(x);
    if (arithmetic_of(format) == PAIR_PRODUCTS) {
        half_vector halves = __builtin_convertvector((bit_vector)x >> 16, half_vector);
        memcpy(tile + index / 2, &halves, sizeof halves);
    } else {
        vector_store(tile + index, x);
    }
}

INLINE void pack_chunk(float *tile, size_t index, const float *values, struct format format)
{
    UNROLL
    for (int i = 0; i < CELL; i += LANES)
        pack_vector(tile, index + i, vector_load(values + i), format);
}

static void pack(float *tile, int row, int rows, const float *values, int count,
                 struct format format)
{
    size_t index = (size_t)row * CELL;
    int done = 0;
    for (; done + CELL <= count; done += CELL, index += (size_t)rows * CELL) {
        prefetch_to_l1((uintptr_t)(values + done) + PACKING_DISTANCE);
        pack_chunk(tile, index, values + done, format);
    }
    if (done < count) {
        float padded[CELL] = {0};
        memcpy(padded, values + done, (count - done) * sizeof *values);
        pack_chunk(tile, index, padded, format);
    }
}

/* One pass over the chunks. All but `first_cell` are constants, so each shape gets its own code. */
struct shape {
    enum arithmetic arithmetic;
    int rows, cells, first_cell;
};

/* The weights of turn `turn` within a cell, for the columns from `column` on. */
INLINE vector load_weights(enum arithmetic arithmetic, const char *cell, int turn, int column)
{
    if (arithmetic == FMA_FP8)
        return vector_load_fp8(cell + (turn ^ 1) * CELL, column);
    if (arithmetic == FMA_F16)
        return vector_load_f16(cell + (turn * CELL + column) * sizeof(uint16_t));
    if (arithmetic != FMA_BF16)
        return vector_load(cell + (turn * CELL + column) * sizeof(float));
    vector pairs = vector_load(cell + (turn / 2 * CELL + column) * sizeof(float));
    return turn % 2 == 0 ? vector_odd(pairs) : vector_even(pairs);
}

INLINE void multiply_turn(vector sums[][2 * CELL_VECTORS], struct shape shape, const float *inputs,
                          const char *const *cells, int turn)
{
    bool pairs = shape.arithmetic == PAIR_PRODUCTS;
    int vectors = shape.cells * CELL_VECTORS;
    vector weights[2 * CELL_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        weights[v] =
            load_weights(shape.arithmetic, cells[v / CELL_VECTORS], turn, v % CELL_VECTORS * LANES);

    inputs += shape.arithmetic == FMA_BF16 || shape.arithmetic == FMA_FP8 ? turn ^ 1 : turn;
    UNROLL
    for (int row = 0; row < shape.rows; row++) {
        const float *input = inputs + row * (pairs ? CELL / 2 : CELL);
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[row][v] = pairs ? vector_fma_pairs(weights[v], vector_splat(*input), sums[row][v])
                                 : vector_fma_row(weights[v], input, sums[row][v], row);
    }

    /* Stops the compiler from keeping a pair loaded for the next turn: no register is free. */
    __asm__ volatile("" ::: "memory");
}

INLINE void scale_sums(const struct product *p, vector sums[][2 * CELL_VECTORS], struct shape shape)
{
    UNROLL
    for (int row = 0; row < shape.rows; row++) {
        UNROLL
        for (int v = 0; v < shape.cells * CELL_VECTORS; v++) {
            const int column = shape.first_cell * CELL + v * LANES;
            sums[row][v] *= vector_load(p->scales + column);
            if (p->first_chunk > 0)
                sums[row][v] += vector_load(p->out + row * p->out_stride + column);
        }
    }
}

INLINE void store_sums(const struct product *p, vector sums[][2 * CELL_VECTORS], struct shape shape)
{
    const float *biases[2] = {p->biases[shape.first_cell], p->biases[1]};
    float *out = p->out + shape.first_cell * CELL;
    size_t stride = p->out_stride;
    UNROLL
    for (int row = 0; row < shape.rows; row++) {
        UNROLL
        for (int v = 0; v < shape.cells * CELL_VECTORS; v++) {
            const float *bias = biases[v / CELL_VECTORS];
            vector sum = sums[row][v];
            if (bias)
                sum += vector_load(bias + v % CELL_VECTORS * LANES);
            vector_store(out + row * stride + v * LANES, sum);
        }
    }
}

INLINE void clear_sums(vector sums[][2 * CELL_VECTORS], struct shape shape)
{
    UNROLL
    for (int row = 0; row < shape.rows; row++) {
        UNROLL
        for (int v = 0; v < shape.cells * CELL_VECTORS; v++)
            sums[row][v] = (vector){0};
    }
}

INLINE int turns_of(struct shape shape)
{
    return shape.arithmetic == PAIR_PRODUCTS ? CELL / 2 : CELL;
}

/* What a pass fetches with each chunk. */
struct fetching {
    enum streaming streams;
    uintptr_t ahead; /* otherwise */
    int lines;
};

INLINE struct fetching start_fetching(const struct product *p, struct shape shape)
{
    const int lines = p->prefetch_lines * shape.cells / 2;
    return (struct fetching){
        shape.cells == 2 ? p->streams : STREAM_NOTHING,
        (uintptr_t)p->prefetch + (size_t)shape.first_cell * lines * p->chunks * LINE, lines};
}

/* A turn's share of that, for a chunk of so many lines. */
INLINE void fetch_in_turn(struct fetching *fetching, uintptr_t due, int chunk_lines, int turn,
                          int turns)
{
    if (turn % (turns / BURSTS) != 0)
        return;
    const int burst = turn / (turns / BURSTS);
    if (fetching->streams) {
        prefetch_stream(fetching->streams, due, burst * chunk_lines / BURSTS, chunk_lines / BURSTS);
        return;
    }
    for (int i = burst; i < fetching->lines; i += BURSTS, fetching->ahead += LINE)
        prefetch_to_l2(fetching->ahead);
}

INLINE void multiply_pass(const struct product *product, struct shape shape)
{
    const struct product p = *product;
    const int turns = turns_of(shape);
    const int weight_size = shape.arithmetic == FMA_F32 ? 4 : shape.arithmetic == FMA_FP8 ? 1 : 2;
    const char *first_column = product->columns[shape.first_cell];
    const float *inputs = p.tile + (size_t)p.first_chunk * shape.rows * turns;
    struct fetching fetching = start_fetching(&p, shape);

    /* A wide tile leaves the processor too little room to look ahead by itself. */
    const bool warms_l1 =
        shape.rows > 4 && (shape.arithmetic == FMA_F16 || shape.arithmetic == FMA_BF16);

    vector sums[TILE_ROWS][2 * CELL_VECTORS];
    clear_sums(sums, shape);
    struct fetched fetched = {shape.first_cell == 0 ? 0 : p.scattered_count};
    size_t offset = p.chunk_offsets ? p.chunk_offsets[0] : 0;
    for (int chunk = 0; chunk < p.chunks; chunk++, inputs += shape.rows * turns) {
        const char *cells[2] = {first_column + offset, p.columns[1] + offset};
        offset = p.chunk_offsets ? p.chunk_offsets[MIN_OF(chunk + 1, p.chunks - 1)]
                                 : offset + p.chunk_stride;
        const char *next_cells[2] = {first_column + offset, p.columns[1] + offset};

        uintptr_t due = (uintptr_t)cells[0] + STREAM_DISTANCE;
        if (p.prefetch_offsets) {
            due = (uintptr_t)p.prefetch + p.prefetch_offsets[chunk];
            fetching.ahead = due + (size_t)shape.first_cell * fetching.lines * LINE;
        }
        prefetch_scattered(product, &fetched);
        UNROLL
        for (int turn = 0; turn < turns; turn++) {
            fetch_in_turn(&fetching, due, weight_size * CELL * PANEL / LINE, turn, turns);
            if (warms_l1 && turn % 2 < shape.cells)
                __builtin_prefetch(next_cells[turn % 2] + turn / 2 * LINE);
            multiply_turn(sums, shape, inputs, cells, turn);
        }
    }
    if (shape.arithmetic != FMA_F32 && shape.arithmetic != FMA_F16 && product->scales)
        scale_sums(product, sums, shape);
    store_sums(product, sums, shape);
}

/* Restores each chunk while it multiplies by the one before, in units that the products leave idle.
 * Cells that nothing will read again take turns in the room of two chunks. */
INLINE void multiply_lean_pass(const struct product *product, struct shape shape)
{
    const struct product p = *product;
    const int turns = turns_of(shape);
    const int pairs_at_once = shape.cells == 2 ? 1 : CELL / 2; /* the second if registers are few */
    const int turns_apart = pairs_at_once * turns / (CELL / 2);
    const int room = p.keeps || shape.cells == 1 ? ~0 : 1;
    const char *source = lean_chunk(p.lean, 0);
    const uint32_t *patch = p.lean->patches;
    const float *inputs = p.tile;
    struct fetching fetching = start_fetching(&p, shape);

    char *next = p.restored;
#pragma GCC unroll 1
    for (int pair = 0; pair < CELL / 2; pair++)
        restore_pair(next, source, p.lean, pair);

    vector sums[TILE_ROWS][2 * CELL_VECTORS];
    clear_sums(sums, shape);
    struct fetched fetched = {0};
    for (int chunk = 0; chunk < p.chunks; chunk++, inputs += shape.rows * turns) {
        patch = lean_patch(next, chunk, patch);
        const char *cells[2] = {next, next + PLAIN_CELL_BYTES};
        next = p.restored + (size_t)((chunk + 1) & room) * PLAIN_CHUNK_BYTES;
        source += chunk + 1 < p.chunks ? LEAN_CHUNK_BYTES : 0;

        prefetch_scattered(product, &fetched);
        UNROLL
        for (int turn = 0; turn < turns; turn++) {
            fetch_in_turn(&fetching, (uintptr_t)source + STREAM_DISTANCE, LEAN_CHUNK_BYTES / LINE,
                          turn, turns);
            if (turn % turns_apart == 0) {
                UNROLL
                for (int i = 0; i < pairs_at_once; i++)
                    restore_pair(next, source, p.lean, turn / turns_apart * pairs_at_once + i);
            }
            multiply_turn(sums, shape, inputs, cells, turn);
        }
    }
    store_sums(product, sums, shape);
}

INLINE void multiply_rows(const struct product *product, enum arithmetic arithmetic, int rows)
{
    if (rows > TILE_ROWS)
        return;
    const int cells = rows <= WHOLE_PANEL_ROWS ? 2 : 1;
    int cell = 0;
    if ((arithmetic == FMA_BF16 || arithmetic == PAIR_PRODUCTS) && product->lean) {
        multiply_lean_pass(product, (struct shape){arithmetic, rows, cells});
        cell = cells;
    }
#pragma GCC unroll 1
    for (; cell < 2; cell += cells)
        multiply_pass(product, (struct shape){arithmetic, rows, cells, cells == 1 ? cell : 0});
}

#define ROW_CASE(arithmetic, rows)                                                                 \
    case rows:                                                                                     \
        multiply_rows(product, arithmetic, rows);                                                  \
        break;

#define DEFINE_MULTIPLY(name, arithmetic)                                                          \
    static void name(const struct product *product)                                                \
    {                                                                                              \
        switch (product->rows) {                                                                   \
            ROW_CASE(arithmetic, 1)                                                                \
            ROW_CASE(arithmetic, 2)                                                                \
            ROW_CASE(arithmetic, 3)                                                                \
            ROW_CASE(arithmetic, 4)                                                                \
            ROW_CASE(arithmetic, 5)                                                                \
            ROW_CASE(arithmetic, 6)                                                                \
            ROW_CASE(arithmetic, 7)                                                                \
            ROW_CASE(arithmetic, 8)                                                                \
            ROW_CASE(arithmetic, 9)                                                                \
            ROW_CASE(arithmetic, 10)                                                               \
            ROW_CASE(arithmetic, 11)                                                               \
            ROW_CASE(arithmetic, 12)                                                               \
        }                                                                                          \
    }

DEFINE_MULTIPLY(multiply_f32, FMA_F32)
DEFINE_MULTIPLY(multiply_f16, FMA_F16)
DEFINE_MULTIPLY(multiply_bf16, FMA_BF16)
DEFINE_MULTIPLY(multiply_fp8, FMA_FP8)
DEFINE_MULTIPLY(multiply_pairs, PAIR_PRODUCTS)

static void multiply(const struct product *product)
{
    static void (*const by_arithmetic[])(const struct product *) = {
        [FMA_F32] = multiply_f32,
        [FMA_F16] = multiply_f16,
        [FMA_BF16] = multiply_bf16,
        [FMA_FP8] = multiply_fp8,
        [PAIR_PRODUCTS] = HAS_PAIR_PRODUCTS ? multiply_pairs : NULL,
    };
    by_arithmetic[arithmetic_of(product->format)](product);
}
