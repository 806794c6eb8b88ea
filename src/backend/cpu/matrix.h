/* How an op's weights lie in memory. */
#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "plan/plan.h"

/* An op's weights as cells: [panels][chunks][2 cells]. Sibling linears follow one another, each
 * from a fresh panel. In a gated linear a panel is one cell of the gate and one of its factor. */
struct matrix {
    struct format format;
    int op; /* its index in the plan; the count of ops for the head */
    int inputs, chunks, panels, parts;
    int first_panels[MAX_OP_VALUES + 1]; /* of each sibling, and then the end */
    bool gated;
    bool in_rows;        /* a table that nothing multiplies by is [rows][chunks * CELL] instead */
    int first_row, rows; /* of a table: those that this rank holds */
    char *cells;
    float *biases[MAX_OP_VALUES]; /* of each sibling, padded to its panels; or NULL */
};

static inline size_t matrix_panel_bytes(const struct matrix *matrix)
{
    return cell_bytes(matrix->format.dtype) * 2 * matrix->chunks;
}

/* Cell `index` of a matrix that is seen as columns of cells. */
static inline char *matrix_cell(const struct matrix *matrix, int index, int chunk)
{
    return matrix->cells + index / 2 * matrix_panel_bytes(matrix) +
           (2 * chunk + index % 2) * cell_bytes(matrix->format.dtype);
}

static inline char *matrix_row(const struct matrix *table, size_t index)
{
    return table->cells + index * table->chunks * CELL * dtype_size(table->format.dtype);
}

/* The index of a sibling's `cell`th column of cells. */
static inline int matrix_place(const struct matrix *matrix, int part, int cell)
{
    return matrix->gated ? 2 * cell + part : 2 * matrix->first_panels[part] + cell;
}

/* How many columns of cells a sibling has, with its padding. */
static inline int matrix_cells(const struct matrix *matrix, int part)
{
    return matrix->gated ? matrix->panels
                         : 2 * (matrix->first_panels[part + 1] - matrix->first_panels[part]);
}
