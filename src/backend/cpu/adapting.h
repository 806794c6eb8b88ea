/* The adapters' share of one linear. While the input is packed, each adapter's rows are gathered
 * and shrunk by its A. Then each tile of the product is finished while it is still in cache, before
 * any activation. So adapters add no pass over the outputs and no barrier. */
#pragma once

#include "backend/cpu/state.h"

/* Reserves the memory in `region`, and sets `cpu->adapting` if that is mapped. */
void adapting_lay_out(struct cpu *cpu, struct region *region);

struct adapting_needs {
    int tasks; /* for adapting_shrink */

    /* Panels to finish, which new tokens may make more than the matrix has. The model's weights are
     * needed only for the first `base_panels`; sums in the others start as zeros. */
    int panels, base_panels;
};

/* False, with `needs` as it was, if no row's adapter changes the matrix. Otherwise the product must
 * leave out the bias, and the calls below apply. */
bool adapting_begin(const struct cpu *cpu, const struct matrix *matrix, struct rows input,
                    struct adapting_needs *needs);

/* The rest are for the pool's tasks. */
void adapting_shrink(const struct cpu *cpu, int task);

/* One cell of a part's outputs, in the rows of one tile. */
struct output_cell {
    int part, cell, first_row, rows;
};

/* Lists the memory that finishing will read, so that the product can fetch it meanwhile. Returns
 * the number of extents, which is at most that of the rows. */
int adapting_list_reads(const struct cpu *cpu, const struct output_cell *at,
                        struct extent *extents);

void adapting_finish(const struct cpu *cpu, const struct output_cell *at, float *sums,
                     size_t stride);
