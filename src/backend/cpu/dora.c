/* DoRA scales each output by its magnitude over the length of its adapted weights. The lengths are
 * found once, at load, from the packed matrix and without ever forming W + sBA. */
#include <math.h>

#include "backend/cpu/delta.h"

/* A table's outputs are the places in its rows. */
static void measure_table(struct dora dora, double *squares)
{
    struct delta plain = *dora.delta;
    plain.term.gain = NULL;
    float *row = memory_alloc(dora.matrix->chunks, CELL * sizeof *row);
    for (int index = 0; index < plain.columns; index++) {
        lookup_column(dora.matrix, 0, &plain, index, row);
        lookup_adapt(dora.kernels, &plain, index, row);
        for (int i = 0; i < dora.matrix->inputs; i++)
            squares[i] += (double)row[i] * row[i];
    }
    free(row);
}

static void multiply_row(struct dora dora, const struct weight_rows *weights, const float *x,
                         float *out)
{
    dora.kernels->shrink(&(struct shrinking){.dtype = weights->dtype,
                                             .weights = weights->data,
                                             .count = weights->count,
                                             .inputs = dora.matrix->inputs,
                                             .scale = 1,
                                             .rows = 1,
                                             .x = {x},
                                             .out = {out}});
}

/* For an output with weights w, whose row of sB is b: |w + bA|^2 = w.w + b.(2 Aw + (A A^T) b). */
static void measure_linear(struct dora dora, double *squares)
{
    const struct term *term = &dora.delta->term;
    const size_t rank = term->rank;
    float *row = memory_alloc(dora.down->stride, sizeof *row);
    float *gram = memory_alloc(rank * rank, sizeof *gram);
    for (size_t i = 0; i < rank; i++) {
        dtype_widen(row, weight_row(dora.down, (int)i), dora.down->dtype, dora.down->stride);
        multiply_row(dora, dora.down, row, gram + i * rank);
    }

    float projection[MAX_LORA_RANK];
    double b[MAX_LORA_RANK];
    for (int column = 0; column < dora.delta->columns; column++) {
        float own;
        lookup_column(dora.matrix, dora.change->part, dora.delta, column, row);
        multiply_row(dora, &(struct weight_rows){DTYPE_F32, 1, .data = (char *)row}, row, &own);
        multiply_row(dora, dora.down, row, projection);

        const char *cell = term->up + column / CELL * term_cell_bytes(term);
        for (size_t i = 0; i < rank; i++)
            b[i] = (double)dora.delta->scale * cell_get(cell, term->dtype, (int)i, column % CELL);
        squares[column] = own;
        for (size_t i = 0; i < rank; i++) {
            double sum = 2.0 * projection[i];
            for (size_t j = 0; j < rank; j++)
                sum += gram[i * rank + j] * b[j];
            squares[column] += b[i] * sum;
        }
    }
    free(gram);
    free(row);
}

void dora_normalize(struct dora dora, float *gains)
{
    const int outputs = dora.change->is_table ? dora.matrix->inputs : dora.delta->columns;
    double *squares = memory_alloc(outputs, sizeof *squares);
    (dora.change->is_table ? measure_table : measure_linear)(dora, squares);

    /* Weights that are all zero, as a padded vocabulary has, give zero whatever their gain. */
    for (int i = 0; i < outputs; i++)
        gains[i] = squares[i] > 0 ? (float)(gains[i] / sqrt(squares[i])) : 0;
    free(squares);
}
