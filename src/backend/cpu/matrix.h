/* How an op's weights lie in memory. */
#pragma once

#include "backend/cpu/kernels/integers.h"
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

    const struct integer_kernels *integers; /* NULL unless the codes are integers */
    const int32_t *order;                   /* in which it takes its inputs, or NULL */
};

static inline int matrix_blocks(const struct matrix *matrix)
{
    return DIVIDE_UP(matrix->inputs, BLOCK);
}

/* Of a matrix of codes: the bytes of a panel's first blocks, with their groups' headers. */
static inline size_t matrix_coded_bytes(const struct matrix *matrix, int blocks)
{
    const struct format format = matrix->format;
    return 2 * (DIVIDE_UP(blocks, format.group_blocks) * header_bytes_of(format.compact) +
                blocks * block_bytes_of(format.coding));
}

static inline size_t matrix_panel_bytes(const struct matrix *matrix)
{
    return matrix->format.coding ? matrix_coded_bytes(matrix, matrix_blocks(matrix))
                                 : cell_bytes(matrix->format.dtype) * 2 * matrix->chunks;
}

/* That a product reads. */
static inline size_t matrix_bytes(const struct matrix *matrix)
{
    return matrix->panels * matrix_panel_bytes(matrix);
}

/* Cell `index` of a matrix that is seen as columns of cells. */
static inline char *matrix_cell(const struct matrix *matrix, int index, int chunk)
{
    return matrix->cells + index / 2 * matrix_panel_bytes(matrix) +
           (2 * chunk + index % 2) * cell_bytes(matrix->format.dtype);
}

/* The same in a matrix of codes. */
static inline struct block_place matrix_block(const struct matrix *matrix, int index, int block)
{
    const struct format format = matrix->format;
    const size_t header = header_bytes_of(format.compact), codes = block_bytes_of(format.coding);
    const int within = block % format.group_blocks;
    char *group = matrix->cells + index / 2 * matrix_panel_bytes(matrix) +
                  matrix_coded_bytes(matrix, block - within);
    const size_t half = format.coding == CODING_FP8 ? CELL * CELL : codes;
    return (struct block_place){group + index % 2 * header,
                                group + 2 * (header + within * codes) + index % 2 * half};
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
