/* Groups a linear's rows by adapter, and gives each row its term. */
#include "backend/cpu/adapting.h"

#include "backend/cpu/delta.h"

enum {
    TASK_WEIGHT_ROWS = 16,
    ROW_SETS = 2 * MAX_OP_VALUES, /* each part has A and its replacements */
};

/* Rows of one adapter, wherever they lie. */
struct gathering {
    const struct op_deltas *deltas;
    int first_task, adapter;
    int count, rows[MAX_SHRINK_ROWS];
};

struct adapted_row {
    const struct op_deltas *deltas; /* or NULL */
    float *thin;
};

struct adapting {
    struct rows input;
    bool replaces; /* some row's adapter has replacements */
    int gathering_count, tasks;
    struct gathering *gatherings;
    struct gathering **filling; /* for each of the step's adapters; all NULL between calls */
    struct adapted_row *rows;
    struct term *terms[MAX_OP_VALUES]; /* for each row */
    float *thin;
};

/* At worst an adapter replaces every column, and has the highest rank too. */
static size_t most_thin_floats(const struct cpu *cpu)
{
    size_t most = HEAD_ROWS * (cpu->logits_stride + MAX_LORA_RANK);
    for (size_t i = 0; i < cpu->base.plan->ops.count; i++) {
        const struct op *op = &cpu->base.plan->ops.items[i];
        const size_t width = (size_t)cpu->weights[i].matrix.panels * PANEL;
        if (op->kind == OP_LINEAR || op->kind == OP_GATED_LINEAR)
            most = MAX_OF(most, cpu_linear_rows(cpu) * (width + op->weight_count * MAX_LORA_RANK));
    }
    return most;
}

void adapting_lay_out(struct cpu *cpu, struct region *region)
{
    const size_t rows = cpu_linear_rows(cpu);
    cpu->adapting = region_take(region, 1, sizeof(struct adapting));
    struct adapting adapting = {0};
    adapting.gatherings = region_take(region, rows, sizeof(struct gathering));
    adapting.filling = region_take(region, cpu->limits.adapters + 1, sizeof(struct gathering *));
    adapting.rows = region_take(region, rows, sizeof(struct adapted_row));
    for (int part = 0; part < MAX_OP_VALUES; part++)
        adapting.terms[part] = region_take(region, rows, sizeof(struct term));
    adapting.thin = region_take(region, most_thin_floats(cpu), sizeof(float));
    if (cpu->adapting)
        *cpu->adapting = adapting;
}

static const struct weight_rows *row_set(const struct op_deltas *deltas, int index)
{
    const struct delta *delta = &deltas->parts[index / 2];
    return index % 2 ? &delta->replaced : &delta->down;
}

static int count_tasks(const struct op_deltas *deltas)
{
    int tasks = 0;
    for (int i = 0; i < ROW_SETS; i++)
        tasks += DIVIDE_UP(row_set(deltas, i)->count, TASK_WEIGHT_ROWS);
    return tasks;
}

/* Returns the number of tasks, or -1 if no row has deltas. */
static int gather_rows(const struct cpu *cpu, struct adapting *adapting, int op)
{
    int tasks = 0;
    float *thin = adapting->thin;
    adapting->gathering_count = 0;
    for (int row = 0; row < adapting->input.count; row++) {
        const struct op_deltas *deltas = deltas_of(cpu, adapting->input, row, op);
        adapting->rows[row] = (struct adapted_row){deltas, thin};
        if (!deltas)
            continue;
        thin += deltas->thin_width;

        const int adapter = adapting->input.adapters[row];
        struct gathering *gathering = adapting->filling[adapter];
        if (!gathering || gathering->count == MAX_SHRINK_ROWS) {
            gathering = &adapting->gatherings[adapting->gathering_count++];
            *gathering = (struct gathering){deltas, tasks, adapter};
            adapting->filling[adapter] = gathering;
            tasks += count_tasks(deltas);
        }
        gathering->rows[gathering->count++] = row;
    }
    for (int i = 0; i < adapting->gathering_count; i++)
        adapting->filling[adapting->gatherings[i].adapter] = NULL;
    return adapting->gathering_count > 0 ? tasks : -1;
}

/* For a row whose adapter leaves the part alone, the term is the model's bias. */
static struct term plain_term(const struct matrix *matrix, int part)
{
    const float *bias = matrix->biases[part];
    return (struct term){.bias = bias, .cells = bias ? matrix_cells(matrix, part) : 0};
}

static void set_terms(struct adapting *adapting, const struct matrix *matrix, int part)
{
    const struct adapted_row *rows = adapting->rows;
    struct term *terms = adapting->terms[part];
    for (int row = adapting->input.count - 1; row >= 0; row--) {
        const struct delta *delta = rows[row].deltas ? &rows[row].deltas->parts[part] : NULL;
        if (delta && delta->term.cells > 0) {
            terms[row] = delta->term;
            terms[row].thin = rows[row].thin + delta->down.thin_at;
            adapting->replaces |= delta->replaced.count > 0;
        } else {
            terms[row] = plain_term(matrix, part);
        }
        const bool goes_on =
            row + 1 < adapting->input.count && rows[row + 1].deltas == rows[row].deltas;
        terms[row].run = goes_on ? terms[row + 1].run + 1 : 1;
    }
}

bool adapting_begin(const struct cpu *cpu, const struct matrix *matrix, struct rows input,
                    struct adapting_needs *needs)
{
    if (!input.adapters)
        return false;
    struct adapting *adapting = cpu->adapting;
    adapting->input = input;
    const int tasks = gather_rows(cpu, adapting, matrix->op);
    if (tasks < 0)
        return false;

    adapting->tasks = tasks;
    adapting->replaces = false;
    for (int part = 0; part < matrix->parts; part++)
        set_terms(adapting, matrix, part);

    bool uses_base = matrix->parts > 1;
    *needs = (struct adapting_needs){tasks, matrix->panels};
    for (int row = 0; row < input.count && matrix->parts == 1; row++) {
        const struct op_deltas *deltas = adapting->rows[row].deltas;
        uses_base |= !deltas || deltas->parts[0].replaced.count < deltas->parts[0].columns;
        needs->panels = MAX_OF(needs->panels, DIVIDE_UP(adapting->terms[0][row].cells, 2));
    }
    needs->base_panels = uses_base ? matrix->panels : 0;
    return true;
}

static const struct gathering *gathering_of(const struct adapting *adapting, int task)
{
    int low = 0;
    for (int high = adapting->gathering_count; high - low > 1;) {
        const int middle = (low + high) / 2;
        if (adapting->gatherings[middle].first_task <= task)
            low = middle;
        else
            high = middle;
    }
    return &adapting->gatherings[low];
}

/* Some of the weight rows of one adapter, from `first` on. */
struct shrink_task {
    const struct gathering *gathering;
    int set, first;
};

static struct shrink_task find_task(const struct adapting *adapting, int task)
{
    const struct gathering *gathering = gathering_of(adapting, task);
    int set = 0;
    int first = (task - gathering->first_task) * TASK_WEIGHT_ROWS;
    for (; first >= row_set(gathering->deltas, set)->count; set++)
        first -= ROUND_UP(row_set(gathering->deltas, set)->count, TASK_WEIGHT_ROWS);
    return (struct shrink_task){gathering, set, first};
}

void adapting_shrink(const struct cpu *cpu, int task)
{
    const struct adapting *adapting = cpu->adapting;
    const struct shrink_task own = find_task(adapting, task);
    const struct shrink_task next = find_task(adapting, MIN_OF(task + 1, adapting->tasks - 1));
    const struct gathering *gathering = own.gathering;
    const int set = own.set, first = own.first;

    const struct weight_rows *weights = row_set(gathering->deltas, set);
    struct shrinking shrinking = {
        .dtype = weights->dtype,
        .weights = weight_row(weights, first),
        .next = weight_row(row_set(next.gathering->deltas, next.set), next.first),
        .count = MIN_OF(weights->count - first, TASK_WEIGHT_ROWS),
        .inputs = adapting->input.width,
        .scale = set % 2 ? 1 : gathering->deltas->parts[set / 2].scale,
        .rows = gathering->count,
    };
    for (int i = 0; i < gathering->count; i++) {
        shrinking.x[i] = row_at(adapting->input, gathering->rows[i]);
        shrinking.out[i] = adapting->rows[gathering->rows[i]].thin + weights->thin_at + first;
    }
    cpu->kernels->shrink(&shrinking);
}

int adapting_list_reads(const struct cpu *cpu, const struct output_cell *at, struct extent *extents)
{
    const struct term *terms = cpu->adapting->terms[at->part] + at->first_row;
    int count = 0;
    for (int row = 0; row < at->rows; row += terms[row].run) {
        const struct term *term = &terms[row];
        if (term->rank == 0 || at->cell >= term->cells)
            continue;
        const char *start = term->up + at->cell * term_cell_bytes(term);
        extents[count++] = (struct extent){start, start + term_cell_bytes(term)};
    }
    return count;
}

static void replace_sums(const struct adapted_row *row, int part, int cell, float *sums)
{
    const struct delta *delta = row->deltas ? &row->deltas->parts[part] : NULL;
    if (!delta || delta->replaced.count == 0 || cell >= delta->term.cells)
        return;
    for (int i = delta->replaced_starts[cell]; i < delta->replaced_starts[cell + 1]; i++)
        sums[delta->replaced_columns[i] % CELL] = row->thin[delta->replaced.thin_at + i];
}

void adapting_finish(const struct cpu *cpu, const struct output_cell *at, float *sums,
                     size_t stride)
{
    const struct adapting *adapting = cpu->adapting;
    for (int row = 0; adapting->replaces && row < at->rows; row++)
        replace_sums(&adapting->rows[at->first_row + row], at->part, at->cell, sums + row * stride);
    cpu->kernels->expand(adapting->terms[at->part] + at->first_row, at->rows, at->cell, sums,
                         stride);
}
