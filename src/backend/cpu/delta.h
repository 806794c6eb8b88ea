/* An adapter as the CPU holds it, and the parts that its files give one another. */
#pragma once

#include "backend/cpu/state.h"
#include "backend/weight_rows.h"

/* A change (plan/adapt.h) to one weight. */
struct delta {
    struct term term; /* all but what depends on the row. No cells means no change */
    float scale;

    /* A, as [rank][inputs] or, for a table, as [rows][rank]. A slice of a matrix has no rows here
     * if it can use the products of the slice before it. */
    struct weight_rows down;

    /* Columns whose weights are these rows. Those of cell c are [starts[c], starts[c + 1]). */
    struct weight_rows replaced;
    int32_t *replaced_columns, *replaced_starts;
    int columns;
};

struct op_deltas {
    struct delta parts[MAX_OP_VALUES];
    int thin_width;
    struct normalization norm;
    float *routing_bias;
};

struct backend_adapter {
    struct region memory;
    struct op_deltas **ops; /* for each op and then the head; NULL where nothing changes */
    int vocab_size;
    float *head_gains; /* in place of the model's, or NULL */
};

/* NULL if the row has none. */
static inline const struct backend_adapter *adapter_of(const struct cpu *cpu, struct rows rows,
                                                       int row)
{
    return rows.adapters ? cpu->adapters[rows.adapters[row]] : NULL;
}

static inline int vocab_of_row(const struct cpu *cpu, struct rows rows, int row)
{
    const struct backend_adapter *adapter = adapter_of(cpu, rows, row);
    return adapter ? adapter->vocab_size : cpu->base.plan->vocab_size;
}

/* The tokens of a row's vocabulary that a rank has. */
static inline struct columns tokens_of_row(const struct cpu *cpu, struct rows rows, int row,
                                           int rank)
{
    return plan_tokens_of(cpu->base.plan, rank, vocab_of_row(cpu, rows, row));
}

/* What a row's adapter changes in an op, or NULL. */
static inline const struct op_deltas *deltas_of(const struct cpu *cpu, struct rows rows, int row,
                                                int op)
{
    const struct backend_adapter *adapter = adapter_of(cpu, rows, row);
    return adapter ? adapter->ops[op] : NULL;
}

/* adapter.c. These are the back end's calls. */
size_t adapter_weight_bytes(const struct backend *backend, const struct adaptation *adaptation);
struct backend_adapter *adapter_pack(const struct backend *backend,
                                     const struct adaptation *adaptation, struct error *error);
void adapter_discard(struct backend_adapter *adapter);

/* lookup.c. The first gives a row of a table, padded to whole cells, as the replacements of `delta`
 * (or NULL) leave it. The second applies the rest of the delta. */
void lookup_row(const struct matrix *table, const struct delta *delta, int index, float *out);
void lookup_adapt(const struct kernels *kernels, const struct delta *delta, int index, float *out);

/* Whether this rank has the row, in the table or among the replacements. */
bool lookup_has(const struct matrix *table, const struct delta *delta, int index);

/* head.c. Fills the gains of a head with unit rows, as the delta's replacements leave it. */
void head_measure_adapted(const struct cpu *cpu, const struct delta *delta, float *gains);

/* dora.c. Divides each magnitude in `gains` by the length that the delta gives its weights. `down`
 * holds A, whichever slice owns it. */
struct dora {
    const struct kernels *kernels;
    const struct matrix *matrix;
    const struct change *change;
    const struct delta *delta;
    const struct weight_rows *down;
    struct error *error;
};

void dora_normalize(struct dora dora, float *gains);
