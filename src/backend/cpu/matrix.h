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

    /* Unless this is NULL, panel i takes the bytes from starts[i] to starts[i + 1] of the cells,
     * and is lean if those are fewer than usual. These kernels then restore it. */
    size_t *starts;
    const struct kernels *kernels;

    const struct matrix *next; /* that a step multiplies by, if that is certain */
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

static inline size_t matrix_panel_start(const struct matrix *matrix, int panel)
{
    return matrix->starts ? matrix->starts[panel] : panel * matrix_panel_bytes(matrix);
}

static inline size_t matrix_bytes(const struct matrix *matrix)
{
    return matrix_panel_start(matrix, matrix->panels);
}

/* NULL if the panel is not lean. */
static inline const struct lean_panel *matrix_lean_panel(const struct matrix *matrix, int panel)
{
    const size_t *starts = matrix->starts;
    if (!starts || starts[panel + 1] - starts[panel] == matrix_panel_bytes(matrix))
        return NULL;
    return (const struct lean_panel *)(matrix->cells + starts[panel]);
}

/* Cell `index` of a matrix that is seen as columns of cells. */
static inline char *matrix_cell(const struct matrix *matrix, int index, int chunk)
{
    return matrix->cells + matrix_panel_start(matrix, index / 2) +
           (2 * chunk + index % 2) * cell_bytes(matrix->format.dtype);
}

/* Likewise if its panel may be lean. It is then restored into `spare`, which holds a plain chunk.
 */
static inline const char *matrix_read_cell(const struct matrix *matrix, int index, int chunk,
                                           char *spare)
{
    const struct lean_panel *lean = matrix_lean_panel(matrix, index / 2);
    if (!lean)
        return matrix_cell(matrix, index, chunk);
    matrix->kernels->restore(spare, lean, chunk);
    return spare + index % 2 * PLAIN_CELL_BYTES;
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
