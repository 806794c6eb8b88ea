/* Reads an adapter's tensors into one region of its own, on the calling thread. They lie in the
 * order in which a step uses them. */
#include "backend/cpu/delta.h"
#include "base/denormals.h"

static enum dtype held_as(const struct cpu *cpu, enum dtype stored)
{
    if (cpu->adapter_dtype != DTYPE_OTHER)
        return cpu->adapter_dtype;
    return cpu->dtype == DTYPE_BF16 || cpu->dtype == DTYPE_F16 ? cpu->dtype : stored;
}

static int outputs_of(const struct change *change)
{
    return change->is_table ? change->weight->inputs : change->columns;
}

static bool is_of_routing(const struct cpu *cpu, const struct change *change)
{
    return !change->weight && cpu->base.plan->ops.items[change->op].kind == OP_ROUTE;
}

static struct weight_rows take_rows(struct region *region, enum dtype dtype, int count, int stride)
{
    return (struct weight_rows){dtype, count, stride,
                                region_take(region, (size_t)count * stride, dtype_size(dtype))};
}

/* The slices of one fused module share its A. `previous` is the op's change before, or NULL. */
static void lay_out_down(const struct cpu *cpu, struct region *region, const struct change *change,
                         const struct change *previous, struct op_deltas *deltas)
{
    struct delta *delta = &deltas->parts[change->part];
    const enum dtype dtype = held_as(cpu, change->a->dtype);
    const int rank = ROUND_UP(change->rank, 2);
    if (change->is_table) {
        delta->down = take_rows(region, dtype, change->columns, rank);
    } else if (previous && previous->a == change->a) {
        delta->down.thin_at = deltas->parts[previous->part].down.thin_at;
    } else {
        delta->down = take_rows(region, dtype, rank, ROUND_UP(change->weight->inputs, CELL));
        delta->down.thin_at = deltas->thin_width;
        deltas->thin_width += ROUND_UP(rank, CELL);
    }
}

static void lay_out_replaced(const struct cpu *cpu, struct region *region,
                             const struct change *change, struct op_deltas *deltas)
{
    const replacement_array *list = &change->replacements;
    enum dtype dtype = list->items[0].source->dtype;
    for (size_t i = 0; i < list->count; i++)
        dtype = list->items[i].source->dtype == dtype ? dtype : DTYPE_F32;

    struct delta *delta = &deltas->parts[change->part];
    delta->replaced = take_rows(region, held_as(cpu, dtype), (int)list->count,
                                ROUND_UP(change->weight->inputs, CELL));
    delta->replaced.thin_at = deltas->thin_width;
    deltas->thin_width += ROUND_UP(delta->replaced.count, CELL);
    delta->replaced_columns = region_take(region, list->count, sizeof(int32_t));
    delta->replaced_starts =
        region_take(region, DIVIDE_UP(change->columns, CELL) + 1, sizeof(int32_t));
}

static void lay_out_term(const struct cpu *cpu, struct region *region, const struct change *change,
                         struct delta *delta)
{
    struct term *term = &delta->term;
    delta->columns = change->columns;
    delta->scale = change->scale;
    term->cells = DIVIDE_UP(outputs_of(change), CELL);
    if (change->magnitude)
        term->gain = region_take(region, term->cells, CELL * sizeof(float));
    if (change->weight->bias || change->b_bias)
        term->bias = region_take(region, term->cells, CELL * sizeof(float));
    if (change->rank > 0) {
        term->dtype = held_as(cpu, change->b->dtype);
        term->rank = ROUND_UP(change->rank, 2);
        term->up = region_take(region, term->cells, term_cell_bytes(term));
    }
}

static void lay_out_norm(const struct cpu *cpu, struct region *region, const struct change *change,
                         struct normalization *norm)
{
    *norm = cpu->weights[change->op].norm;
    if (change->gain)
        norm->gain = region_take(region, norm->size, sizeof(float));
    if (change->bias)
        norm->bias = region_take(region, norm->size, sizeof(float));
}

static struct op_deltas **lay_out_ops(const struct cpu *cpu, const struct adaptation *adaptation,
                                      struct region *region)
{
    struct op_deltas **ops =
        region_take(region, cpu->base.plan->ops.count + 1, sizeof(struct op_deltas *));
    const struct change *end = adaptation->changes.items + adaptation->changes.count;
    for (const struct change *first = adaptation->changes.items, *next; first != end;
         first = next) {
        struct op_deltas *place = region_take(region, 1, sizeof *place);
        struct op_deltas deltas = {0};
        for (next = first; next != end && next->op == first->op; next++) {
            if (next->rank > 0)
                lay_out_down(cpu, region, next, next == first ? NULL : next - 1, &deltas);
            if (next->replacements.count > 0)
                lay_out_replaced(cpu, region, next, &deltas);
        }
        for (const struct change *change = first; change != next; change++) {
            if (change->weight)
                lay_out_term(cpu, region, change, &deltas.parts[change->part]);
            else if (is_of_routing(cpu, change))
                deltas.routing_bias = region_take(region, change->bias->shape[0], sizeof(float));
            else
                lay_out_norm(cpu, region, change, &deltas.norm);
        }
        if (ops) {
            *place = deltas;
            ops[first->op] = place;
        }
    }
    return ops;
}

static bool changes_head_gains(const struct cpu *cpu, const struct adaptation *adaptation)
{
    const struct plan *plan = cpu->base.plan;
    return plan->head_has_unit_rows && adaptation->changes.count > 0 &&
           array_last(&adaptation->changes).weight == &plan->head;
}

/* Over a region that is not mapped it only counts. */
static struct backend_adapter lay_out(const struct cpu *cpu, const struct adaptation *adaptation,
                                      struct region region)
{
    struct backend_adapter adapter = {.vocab_size = adaptation->vocab_size};
    adapter.ops = lay_out_ops(cpu, adaptation, &region);
    if (changes_head_gains(cpu, adaptation))
        adapter.head_gains = region_take(&region, adapter.vocab_size, sizeof(float));
    adapter.memory = region;
    return adapter;
}

/* A whole tensor, which is read once for all the ops of a bank that have a cut of it. */
struct held_tensor {
    const struct tensor *tensor;
    ARRAY(float) floats;
};

struct packer {
    const struct cpu *cpu;
    ARRAY(float) floats, stored;
    struct error *error;
    struct held_tensor a, b;
};

/* Valid until the next call. After an error the values mean nothing. */
static const float *read_floats(struct packer *packer, const struct tensor *tensor, size_t first,
                                size_t count)
{
    array_reserve(&packer->floats, count);
    if (packer->error->kind ||
        !tensor_read_floats(tensor, first, count, packer->floats.items, packer->error))
        memset(packer->floats.items, 0, count * sizeof(float));
    return packer->floats.items;
}

static struct weight_slice outputs_in(const struct change *change, const struct tensor *tensor)
{
    return (struct weight_slice){change->weight, tensor, 0, outputs_of(change)};
}

/* The same for what a tensor holds for a change's outputs. */
static const float *read_outputs(struct packer *packer, const struct change *change,
                                 const struct tensor *tensor)
{
    const size_t count = weight_slice_elements(outputs_in(change, tensor));
    void *stored = array_reserve(&packer->stored, count);
    if (packer->error->kind ||
        !weight_slice_read(outputs_in(change, tensor), stored, packer->error))
        memset(stored, 0, count * sizeof(float));
    dtype_widen(array_reserve(&packer->floats, count), stored, tensor->dtype, count);
    return packer->floats.items;
}

/* Fills a row from one of the tensor's. */
static void fill_row(struct packer *packer, const struct weight_rows *rows, int index,
                     const struct tensor *tensor, int source_index)
{
    const size_t length = tensor->shape[1];
    char *row = weight_row(rows, index);
    if (tensor->dtype == rows->dtype && !packer->error->kind)
        tensor_read(tensor, source_index * length, length, row, packer->error);
    else
        dtype_narrow(row, read_floats(packer, tensor, source_index * length, length), rows->dtype,
                     length);
}

/* Fills all rows from the tensor's columns, from `first` on. */
static void fill_transposed(struct packer *packer, const struct weight_rows *rows,
                            const struct tensor *tensor, int first)
{
    for (int64_t i = 0; i < tensor->shape[0]; i++) {
        const float *floats =
            read_floats(packer, tensor, i * tensor->shape[1] + first, rows->count);
        for (int row = 0; row < rows->count; row++)
            dtype_narrow(weight_row(rows, row) + i * dtype_size(rows->dtype), floats + row,
                         rows->dtype, 1);
    }
}

static void fill_replaced(struct packer *packer, const struct change *change, struct delta *delta)
{
    const struct replacement *list = change->replacements.items;
    if (change->weight->transposed)
        fill_transposed(packer, &delta->replaced, list->source, list->source_index);
    for (int i = 0; i < delta->replaced.count; i++) {
        if (!change->weight->transposed)
            fill_row(packer, &delta->replaced, i, list[i].source, list[i].source_index);
        delta->replaced_columns[i] = list[i].index;
        delta->replaced_starts[list[i].index / CELL + 1]++;
    }
    for (int cell = 0; cell < DIVIDE_UP(delta->columns, CELL); cell++)
        delta->replaced_starts[cell + 1] += delta->replaced_starts[cell];
}

static void fill_up(struct packer *packer, const struct change *change, const struct term *term)
{
    const size_t rank = change->rank;
    const int outputs = outputs_of(change);

    /* Nearly every bfloat16 adapter: whole pairs move at once. */
    if (term->dtype == DTYPE_BF16 && change->b->dtype == DTYPE_BF16 && rank % 2 == 0) {
        const float *pairs = array_reserve(&packer->floats, outputs * rank / 2);
        if (!weight_slice_read(outputs_in(change, change->b), packer->floats.items, packer->error))
            return;
        for (int column = 0; column < outputs; column++) {
            float *to = (float *)(term->up + column / CELL * term_cell_bytes(term)) + column % CELL;
            for (size_t i = 0; i < rank / 2; i++)
                memcpy(to + i * CELL, pairs++, sizeof *to);
        }
        return;
    }

    const float *b = read_outputs(packer, change, change->b);
    for (int column = 0; column < outputs; column++) {
        char *cell = (char *)term->up + column / CELL * term_cell_bytes(term);
        for (size_t i = 0; i < rank; i++)
            cell_set(cell, term->dtype, (int)i, column % CELL, *b++);
    }
}

static const float *hold(struct held_tensor *held, const struct tensor *tensor, struct error *error)
{
    const size_t count = (size_t)(tensor->shape[0] * tensor->shape[1]);
    if (held->tensor != tensor && !error->kind)
        tensor_read_floats(tensor, 0, count, array_reserve(&held->floats, count), error);
    held->tensor = tensor;
    return held->floats.items;
}

static float element_of(const float *tensor, struct cut cut, int row, int column)
{
    return tensor[cut.first + row * cut.row_step + column * cut.column_step];
}

static void fill_cut_factors(struct packer *packer, const struct change *change,
                             const struct delta *delta)
{
    const float *a = hold(&packer->a, change->a, packer->error);
    const float *b = hold(&packer->b, change->b, packer->error);
    if (packer->error->kind)
        return;

    const int inputs = change->weight->inputs;
    float *row = array_reserve(&packer->floats, inputs);
    for (int i = 0; delta->down.count > 0 && i < change->rank; i++) {
        for (int input = 0; input < inputs; input++)
            row[input] = element_of(a, change->a_cut, i, input);
        dtype_narrow(weight_row(&delta->down, i), row, delta->down.dtype, inputs);
    }

    const struct term *term = &delta->term;
    for (int column = 0; column < change->columns; column++) {
        char *cell = (char *)term->up + column / CELL * term_cell_bytes(term);
        const int output = weight_output(change->weight, column);
        for (int i = 0; i < change->rank; i++)
            cell_set(cell, term->dtype, i, column % CELL, element_of(b, change->b_cut, output, i));
    }
}

static void fill_factors(struct packer *packer, const struct change *change, struct delta *delta)
{
    if (change->a_cut.row_step != 0) {
        fill_cut_factors(packer, change, delta);
        return;
    }
    if (change->is_table)
        fill_transposed(packer, &delta->down, change->a, 0);
    for (int i = 0; !change->is_table && delta->down.count > 0 && i < change->rank; i++)
        fill_row(packer, &delta->down, i, change->a, i);
    fill_up(packer, change, &delta->term);
}

static void fill_bias(struct packer *packer, const struct change *change, float *bias)
{
    const int outputs = outputs_of(change);
    if (change->weight->bias)
        memcpy(bias,
               read_outputs(packer, change, change->bias ? change->bias : change->weight->bias),
               outputs * sizeof *bias);
    const float *own = change->b_bias ? read_outputs(packer, change, change->b_bias) : NULL;
    for (int i = 0; own && i < outputs; i++)
        bias[i] += change->scale * own[i];
}

static void fill_gain(struct packer *packer, const struct change *change, struct delta *delta)
{
    const struct cpu *cpu = packer->cpu;
    const bool is_head = change->weight == &cpu->base.plan->head;
    const struct delta *owner = delta;
    while (owner->down.count == 0)
        owner--;

    float *gains = (float *)delta->term.gain;
    memcpy(gains, read_outputs(packer, change, change->magnitude),
           outputs_of(change) * sizeof *gains);
    dora_normalize((struct dora){cpu->kernels,
                                 is_head ? &cpu->head : &cpu->weights[change->op].matrix, change,
                                 delta, &owner->down, packer->error},
                   gains);
}

static void fill_norm(struct packer *packer, const struct change *change,
                      const struct normalization *norm)
{
    if (change->bias)
        tensor_read_floats(change->bias, 0, norm->size, (float *)norm->bias, packer->error);
    if (!change->gain)
        return;
    tensor_read_floats(change->gain, 0, norm->size, (float *)norm->gain, packer->error);
    const bool plus_one = packer->cpu->base.plan->ops.items[change->op].norm.plus_one;
    for (int i = 0; plus_one && i < norm->size; i++)
        ((float *)norm->gain)[i] += 1;
}

static void fill(struct packer *packer, const struct change *change, struct op_deltas *deltas)
{
    struct delta *delta = &deltas->parts[change->part];
    if (is_of_routing(packer->cpu, change)) {
        tensor_read_floats(change->bias, 0, change->bias->shape[0], deltas->routing_bias,
                           packer->error);
        return;
    }
    if (!change->weight) {
        fill_norm(packer, change, &deltas->norm);
        return;
    }
    if (delta->replaced.count > 0)
        fill_replaced(packer, change, delta);
    if (change->rank > 0)
        fill_factors(packer, change, delta);
    if (delta->term.bias)
        fill_bias(packer, change, (float *)delta->term.bias);
    if (delta->term.gain)
        fill_gain(packer, change, delta);
}

size_t adapter_weight_bytes(const struct backend *backend, const struct adaptation *adaptation)
{
    return lay_out((const struct cpu *)backend, adaptation, (struct region){0}).memory.size;
}

struct backend_adapter *adapter_pack(const struct backend *backend,
                                     const struct adaptation *adaptation, struct error *error)
{
    const size_t size = adapter_weight_bytes(backend, adaptation);
    char *start = memory_map(size);
    if (!start) {
        error_set(error, ERROR_SYSTEM, "cannot reserve %zu MiB for an adapter", size >> 20);
        return NULL;
    }

    struct packer packer = {(const struct cpu *)backend, .error = error};
    struct backend_adapter *adapter = memory_alloc(1, sizeof *adapter);
    *adapter = lay_out(packer.cpu, adaptation, (struct region){start});
    const uint64_t mode = denormals_flush();
    for (size_t i = 0; i < adaptation->changes.count && !error->kind; i++) {
        const struct change *change = &adaptation->changes.items[i];
        fill(&packer, change, adapter->ops[change->op]);
    }
    if (adapter->head_gains && !error->kind)
        head_measure_adapted(packer.cpu, adapter->ops[packer.cpu->head.op]->parts,
                             adapter->head_gains);
    denormals_restore(mode);
    array_free(&packer.floats);
    array_free(&packer.stored);
    array_free(&packer.a.floats);
    array_free(&packer.b.floats);

    if (error->kind == ERROR_NONE)
        return adapter;
    adapter_discard(adapter);
    return NULL;
}

void adapter_discard(struct backend_adapter *adapter)
{
    memory_unmap(adapter->memory.start, adapter->memory.size);
    free(adapter);
}
