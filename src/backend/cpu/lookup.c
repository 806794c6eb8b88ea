/* Reads one column of a packed matrix, which is one row of a table. */
#include "backend/cpu/delta.h"

static const char *find_replacement(const struct delta *delta, int column)
{
    if (!delta || delta->replaced.count == 0)
        return NULL;
    const int32_t *starts = delta->replaced_starts + column / CELL;
    for (int i = starts[0]; i < starts[1]; i++) {
        if (delta->replaced_columns[i] == column)
            return weight_row(&delta->replaced, i);
    }
    return NULL;
}

void lookup_column(const struct matrix *matrix, int part, const struct delta *delta, int column,
                   float *out)
{
    const char *replacement = find_replacement(delta, column);
    if (replacement) {
        dtype_widen(out, replacement, delta->replaced.dtype, delta->replaced.stride);
        return;
    }
    for (int chunk = 0; chunk < matrix->chunks; chunk++) {
        const char *cell = matrix_cell(matrix, matrix_place(matrix, part, column / CELL), chunk);
        for (int i = 0; i < CELL; i++)
            out[chunk * CELL + i] = cell_get(cell, matrix->format.dtype, i, column % CELL);
    }
}

void lookup_adapt(const struct kernels *kernels, const struct delta *delta, int column, float *out)
{
    struct term term = delta->term;
    if (term.rank == 0)
        return;
    float thin[MAX_LORA_RANK];
    dtype_widen(thin, weight_row(&delta->down, column), delta->down.dtype, term.rank);
    for (int i = 0; i < term.rank; i++)
        thin[i] *= delta->scale;

    term.thin = thin;
    term.run = 1;
    for (int cell = 0; cell < term.cells; cell++)
        kernels->expand(&term, 1, cell, out + cell * CELL, 0);
}
