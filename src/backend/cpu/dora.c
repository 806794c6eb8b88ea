/* DoRA scales each output by its magnitude over the length of its adapted weights. The lengths are
 * found once, at load, from the packed matrix and without ever forming W + sBA. */
#include <math.h>

#include "backend/cpu/coded.h"
#include "backend/cpu/delta.h"

static void read_coded_row(struct dora dora, int index, float *row, void *spare)
{
    struct weight weight = *dora.change->weight;
    weight.skipped = index;
    struct matrix lone = *dora.matrix;
    lone.cells = spare;
    struct coded_scratch scratch = {0};
    const struct coded_stripe stripe = {dora.kernels, &lone, 0, &weight, .columns = {0, 1}};
    if (!dora.error->kind && coded_load(&stripe, &scratch, dora.error))
        coded_read_column(&lone, 0, row, 1);
    coded_free_scratch(&scratch);
}

/* Gives a row that another rank holds the values that it has there. `spare` has a panel's size. */
static void read_row(struct dora dora, int index, float *row, void *spare)
{
    const size_t count = dora.matrix->inputs;
    if (dora.matrix->format.coding) {
        read_coded_row(dora, index, row, spare);
        return;
    }
    if (!dora.error->kind)
        tensor_read_floats(dora.change->weight->matrix, index * count, count, row, dora.error);
    dtype_narrow(spare, row, dora.matrix->format.dtype, count);
    dtype_widen(row, spare, dora.matrix->format.dtype, count);
}

/* A table's outputs are the places in its rows. */
static void measure_table(struct dora dora, double *squares)
{
    struct delta plain = *dora.delta;
    plain.term.gain = NULL;
    float *row = memory_alloc(dora.matrix->chunks, CELL * sizeof *row);
    void *spare = memory_alloc(1, matrix_panel_bytes(dora.matrix));
    for (int index = 0; index < plain.columns; index++) {
        if (lookup_has(dora.matrix, &plain, index))
            lookup_row(dora.matrix, &plain, index, row);
        else
            read_row(dora, index, row, spare);
        lookup_adapt(dora.kernels, &plain, index, row);
        for (int i = 0; i < dora.matrix->inputs; i++)
            squares[i] += (double)row[i] * row[i];
    }
    free(spare);
    free(row);
}

/* For an output with weights w, whose row of B is b:
 *
 *     |w + s bA|^2 = w.w + 2s b.(Aw + s/2 (A A^T) b)
 *
 * The inner sum is what a linear gives for the rows of A as its input, so its kernels find it. */
struct measure {
    struct dora dora;
    int rank;
    size_t inputs; /* in whole cells */
    float *tiles;  /* A, packed */
    float *gram;   /* [rank][rank]: s/2 A A^T */
    struct term *terms;
    float *cells; /* [2][inputs][CELL]: the weights of one panel */
    float *sums;  /* [rank][PANEL] */
};

static int tile_rows_at(const struct measure *m, int first)
{
    return MIN_OF(m->rank - first, m->dora.kernels->tile_rows);
}

static void prepare_factors(const struct measure *m)
{
    const struct kernels *kernels = m->dora.kernels;
    const struct weight_rows *down = m->dora.down;
    float *row = memory_alloc(m->inputs, sizeof *row);
    for (int i = 0; i < m->rank; i++) {
        dtype_widen(row, weight_row(down, i), down->dtype, m->inputs);
        const int first = i - i % kernels->tile_rows;
        kernels->pack(m->tiles + first * m->inputs, i - first, tile_rows_at(m, first), row,
                      (int)m->inputs, (struct format){DTYPE_F32});

        float *gram = m->gram + (size_t)i * m->rank;
        kernels->shrink(&(struct shrinking){down->dtype, down->data, m->rank, (int)m->inputs,
                                            m->dora.delta->scale / 2, .rows = 1, .x = {row},
                                            .out = {gram}});
        m->terms[i] = m->dora.delta->term;
        m->terms[i].gain = m->terms[i].bias = NULL;
        m->terms[i].thin = gram;
        m->terms[i].run = m->rank - i;
    }
    free(row);
}

static void widen_cell(float *restrict to, const char *restrict cell, enum dtype dtype)
{
    if (dtype != DTYPE_BF16) {
        dtype_widen(to, cell, dtype, CELL * CELL);
        return;
    }
    const uint32_t *pairs = (const uint32_t *)cell;
    for (int pair = 0; pair < CELL / 2; pair++, pairs += CELL, to += 2 * CELL) {
        for (int column = 0; column < CELL; column++) {
            to[column] = float_from_bits(pairs[column] << 16);
            to[CELL + column] = float_from_bits(pairs[column] & 0xffff0000);
        }
    }
}

/* Fills [inputs][CELL] with one column of cells. */
static void widen_cells(const struct matrix *matrix, int index, float *to)
{
    if (matrix->format.coding) {
        for (int column = 0; column < CELL; column++)
            coded_read_column(matrix, index * CELL + column, to + column, CELL);
        return;
    }
    _Alignas(LINE) char spare[PLAIN_CHUNK_BYTES];
    for (int chunk = 0; chunk < matrix->chunks; chunk++)
        widen_cell(to + chunk * CELL * CELL, matrix_read_cell(matrix, index, chunk, spare),
                   matrix->format.dtype);
}

/* The same, as the replacements leave it. */
static void widen_weights(const struct measure *m, int cell, float *to)
{
    const struct matrix *matrix = m->dora.matrix;
    const struct delta *delta = m->dora.delta;
    const int part = m->dora.change->part;
    if (cell < matrix_cells(matrix, part))
        widen_cells(matrix, matrix_place(matrix, part, cell), to);
    if (delta->replaced.count == 0)
        return;

    for (int i = delta->replaced_starts[cell]; i < delta->replaced_starts[cell + 1]; i++) {
        const char *row = weight_row(&delta->replaced, i);
        for (size_t input = 0; input < m->inputs; input++)
            dtype_widen(to + input * CELL + delta->replaced_columns[i] % CELL,
                        row + input * dtype_size(delta->replaced.dtype), delta->replaced.dtype, 1);
    }
}

/* `sums` holds Aw for the cell's columns. */
static void measure_cell(const struct measure *m, int cell, const float *weights, float *sums,
                         double *squares)
{
    float own[CELL] = {0};
    for (size_t input = 0; input < m->inputs; input++, weights += CELL) {
#pragma GCC unroll 16
        for (int column = 0; column < CELL; column++)
            own[column] += weights[column] * weights[column];
    }

    const struct term *term = m->terms;
    const char *up = term->up + cell * term_cell_bytes(term);
    m->dora.kernels->expand(m->terms, m->rank, cell, sums, PANEL);
    for (int column = 0; column < CELL; column++) {
        double cross = 0;
        for (int i = 0; i < m->rank; i++)
            cross += (double)cell_get(up, term->dtype, i, column) * sums[i * PANEL + column];
        squares[column] = own[column] + 2.0 * m->dora.delta->scale * cross;
    }
}

static void measure_panel(const struct measure *m, int first_cell, double *squares)
{
    const int count = MIN_OF(m->terms->cells - first_cell, 2);
    float *const weights[] = {m->cells, m->cells + m->inputs * CELL};
    for (int i = 0; i < count; i++)
        widen_weights(m, first_cell + i, weights[i]);
    for (int first = 0; first < m->rank; first += tile_rows_at(m, first))
        m->dora.kernels->multiply(&(struct product){
            .format = {DTYPE_F32},
            .rows = tile_rows_at(m, first),
            .chunks = m->dora.matrix->chunks,
            .tile = m->tiles + first * m->inputs,
            .columns = {(const char *)weights[0], (const char *)weights[1]},
            .chunk_stride = cell_bytes(DTYPE_F32),
            .out = m->sums + first * PANEL,
            .out_stride = PANEL,
        });
    for (int i = 0; i < count; i++)
        measure_cell(m, first_cell + i, weights[i], m->sums + i * CELL, squares + i * CELL);
}

static void measure_linear(struct dora dora, double *squares)
{
    struct arena arena = {0};
    struct measure m = {dora, dora.delta->term.rank, dora.down->stride};
    m.tiles = arena_alloc(&arena, m.rank * m.inputs, sizeof(float));
    m.gram = arena_alloc(&arena, (size_t)m.rank * m.rank, sizeof(float));
    m.terms = arena_alloc(&arena, m.rank, sizeof *m.terms);
    m.cells = arena_alloc(&arena, m.inputs * PANEL, sizeof(float));
    m.sums = arena_alloc(&arena, m.rank, PANEL * sizeof(float));

    prepare_factors(&m);
    for (int cell = 0; cell < m.terms->cells; cell += 2)
        measure_panel(&m, cell, squares + cell * CELL);
    arena_free(&arena);
}

void dora_normalize(struct dora dora, float *gains)
{
    const int outputs = dora.change->is_table ? dora.matrix->inputs : dora.delta->columns;
    double *squares = memory_alloc(ROUND_UP(outputs, CELL), sizeof *squares);
    (dora.change->is_table ? measure_table : measure_linear)(dora, squares);

    /* Weights that are all zero, as a padded vocabulary has, give zero whatever their gain. */
    for (int i = 0; i < outputs; i++)
        gains[i] = squares[i] > 0 ? (float)(gains[i] / sqrt(squares[i])) : 0;
    free(squares);
}
