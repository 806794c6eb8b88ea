/* Reads a row of a table, which for a tied head is packed as one column of a matrix. */
#include "backend/cpu/coded.h"
#include "backend/cpu/delta.h"

static const char *find_replacement(const struct delta *delta, int index)
{
    if (!delta || delta->replaced.count == 0)
        return NULL;
    const int32_t *starts = delta->replaced_starts + index / CELL;
    for (int i = starts[0]; i < starts[1]; i++) {
        if (delta->replaced_columns[i] == index)
            return weight_row(&delta->replaced, i);
    }
    return NULL;
}

bool lookup_has(const struct matrix *table, const struct delta *delta, int index)
{
    return (index >= table->first_row && index - table->first_row < table->rows) ||
           find_replacement(delta, index);
}

void lookup_row(const struct matrix *table, const struct delta *delta, int index, float *out)
{
    const char *replacement = find_replacement(delta, index);
    if (replacement) {
        dtype_widen(out, replacement, delta->replaced.dtype, delta->replaced.stride);
        return;
    }
    index -= table->first_row;
    if (table->in_rows) {
        dtype_widen(out, matrix_row(table, index), table->format.dtype, table->chunks * CELL);
        return;
    }
    if (table->format.coding) {
        memset(out + table->inputs, 0, (table->chunks * CELL - table->inputs) * sizeof *out);
        coded_read_column(table, index, out, 1);
        return;
    }
    _Alignas(LINE) char spare[PLAIN_CHUNK_BYTES];
    for (int chunk = 0; chunk < table->chunks; chunk++) {
        const char *cell = matrix_read_cell(table, index / CELL, chunk, spare);
        for (int i = 0; i < CELL; i++)
            out[chunk * CELL + i] = cell_get(cell, table->format.dtype, i, index % CELL);
    }
}

void lookup_adapt(const struct kernels *kernels, const struct delta *delta, int index, float *out)
{
    struct term term = delta->term;
    if (term.rank == 0)
        return;
    float thin[MAX_LORA_RANK];
    dtype_widen(thin, weight_row(&delta->down, index), delta->down.dtype, term.rank);
    for (int i = 0; i < term.rank; i++)
        thin[i] *= delta->scale;

    term.thin = thin;
    term.run = 1;
    for (int cell = 0; cell < term.cells; cell++)
        kernels->expand(&term, 1, cell, out + cell * CELL, 0);
}
