/* Reads an adapter's tensors into one region of its own, on the calling thread. They lie in the
 * order in which a step uses them. */
#include "backend/changes.h"
#include "backend/cpu/delta.h"
#include "base/denormals.h"

static enum dtype held_as(const struct cpu *cpu, enum dtype stored)
{
    return change_held_as(cpu->adapter_dtype, cpu->dtype, stored);
}

static bool is_of_routing(const struct cpu *cpu, const struct change *change)
{
    return !change->weight && cpu->base.plan->ops.items[change->op].kind == OP_ROUTE;
}

/* The slices of one fused module share its A. `previous` is the op's change before, or NULL. */
static void lay_out_down(const struct cpu *cpu, struct region *region, const struct change *change,
                         const struct change *previous, struct op_deltas *deltas)
{
    struct delta *delta = &deltas->parts[change->part];
    const enum dtype dtype = held_as(cpu, change->a->dtype);
    const int rank = ROUND_UP(change->rank, 2);
    if (change->is_table) {
        delta->down = change_take_rows(region, dtype, change->columns, rank);
    } else if (previous && previous->a == change->a) {
        delta->down.thin_at = deltas->parts[previous->part].down.thin_at;
    } else {
        delta->down = change_take_rows(region, dtype, rank, ROUND_UP(change->weight->inputs, CELL));
        delta->down.thin_at = deltas->thin_width;
        deltas->thin_width += ROUND_UP(rank, CELL);
    }
}

static void lay_out_replaced(const struct cpu *cpu, struct region *region,
                             const struct change *change, struct op_deltas *deltas)
{
    const replacement_array *list = &change->replacements;
    const enum dtype dtype = held_as(cpu, change_replaced_dtype(change));
    struct delta *delta = &deltas->parts[change->part];
    delta->replaced =
        change_take_rows(region, dtype, (int)list->count, ROUND_UP(change->weight->inputs, CELL));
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
    term->cells = DIVIDE_UP(change_outputs(change), CELL);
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

static void fill_replaced(struct change_reader *reader, const struct change *change,
                          struct delta *delta)
{
    const struct replacement *list = change->replacements.items;
    change_read_replaced(reader, change, &delta->replaced);
    for (int i = 0; i < delta->replaced.count; i++) {
        delta->replaced_columns[i] = list[i].index;
        delta->replaced_starts[list[i].index / CELL + 1]++;
    }
    for (int cell = 0; cell < DIVIDE_UP(delta->columns, CELL); cell++)
        delta->replaced_starts[cell + 1] += delta->replaced_starts[cell];
}

static void fill_up(struct change_reader *reader, const struct change *change,
                    const struct term *term)
{
    const size_t rank = change->rank;
    const int outputs = change_outputs(change);

    /* Nearly every bfloat16 adapter: whole pairs move at once. */
    const bool in_pairs =
        term->dtype == DTYPE_BF16 && change->b->dtype == DTYPE_BF16 && rank % 2 == 0;
    const float *pairs = in_pairs ? change_read_stored_up(reader, change) : NULL;
    if (pairs) {
        for (int column = 0; column < outputs; column++) {
            float *to = (float *)(term->up + column / CELL * term_cell_bytes(term)) + column % CELL;
            for (size_t i = 0; i < rank / 2; i++)
                memcpy(to + i * CELL, pairs++, sizeof *to);
        }
        return;
    }

    const float *b = change_read_up(reader, change);
    for (int column = 0; column < outputs; column++) {
        char *cell = (char *)term->up + column / CELL * term_cell_bytes(term);
        for (size_t i = 0; i < rank; i++)
            cell_set(cell, term->dtype, (int)i, column % CELL, *b++);
    }
}

static void fill_gain(const struct cpu *cpu, struct change_reader *reader,
                      const struct change *change, struct delta *delta)
{
    const bool is_head = change->weight == &cpu->base.plan->head;
    const struct delta *owner = delta;
    while (owner->down.count == 0)
        owner--;

    float *gains = (float *)delta->term.gain;
    change_read_magnitude(reader, change, gains);
    dora_normalize((struct dora){cpu->kernels,
                                 is_head ? &cpu->head : &cpu->weights[change->op].matrix, change,
                                 delta, &owner->down, reader->error},
                   gains);
}

static void fill(const struct cpu *cpu, struct change_reader *reader, const struct change *change,
                 struct op_deltas *deltas)
{
    if (!change->weight) {
        float *bias =
            is_of_routing(cpu, change) ? deltas->routing_bias : (float *)deltas->norm.bias;
        change_read_vectors(reader, change, &cpu->base.plan->ops.items[change->op],
                            (float *)deltas->norm.gain, bias);
        return;
    }

    struct delta *delta = &deltas->parts[change->part];
    if (delta->replaced.count > 0)
        fill_replaced(reader, change, delta);
    if (delta->down.count > 0)
        change_read_down(reader, change, &delta->down);
    if (change->rank > 0)
        fill_up(reader, change, &delta->term);
    if (delta->term.bias)
        change_read_bias(reader, change, (float *)delta->term.bias);
    if (delta->term.gain)
        fill_gain(cpu, reader, change, delta);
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

    const struct cpu *cpu = (const struct cpu *)backend;
    struct change_reader reader = {error};
    struct backend_adapter *adapter = memory_alloc(1, sizeof *adapter);
    *adapter = lay_out(cpu, adaptation, (struct region){start});
    const uint64_t mode = denormals_flush();
    for (size_t i = 0; i < adaptation->changes.count && !error->kind; i++) {
        const struct change *change = &adaptation->changes.items[i];
        fill(cpu, &reader, change, adapter->ops[change->op]);
    }
    if (adapter->head_gains && !error->kind)
        head_measure_adapted(cpu, adapter->ops[cpu->head.op]->parts, adapter->head_gains);
    denormals_restore(mode);
    change_reader_free(&reader);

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
