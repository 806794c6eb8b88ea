/* Reads an adapter into an image of its memory on the host, and sends that to the GPU in a queue of
 * its own, so that steps go on meanwhile. */
#include "backend/cuda/adapter.h"

#include <math.h>

#include "backend/changes.h"
#include "backend/cuda/head.h"

/* Over a region that has no start, it only counts. */
struct packer {
    const struct cuda *cuda;
    struct region region; /* the device's */
    char *image;
    struct gpu *gpu;
    struct change_reader reader;
    struct reach *reaches;
};

static void *in_image(const struct packer *packer, const void *on_device)
{
    return on_device ? packer->image + ((const char *)on_device - packer->region.start) : NULL;
}

static struct weight_rows rows_in_image(const struct packer *packer, struct weight_rows rows)
{
    rows.data = in_image(packer, rows.data);
    return rows;
}

static float *take_floats(struct packer *packer, int count)
{
    return region_take(&packer->region, count, sizeof(float));
}

static struct weight_rows take_rows(struct packer *packer, enum dtype stored, int count, int stride)
{
    const struct backend_options *options = &packer->cuda->options;
    return change_take_rows(&packer->region,
                            change_held_as(options->adapter_dtype, options->dtype, stored), count,
                            stride);
}

/* The head counts as the op after the last. */
static const struct op *op_of(const struct cuda *cuda, const struct change *change)
{
    const struct plan *plan = cuda->base.plan;
    return change->op < (int)plan->ops.count ? &plan->ops.items[change->op] : NULL;
}

static int member_of(const struct cuda *cuda, const struct change *change)
{
    const struct op *op = op_of(cuda, change);
    return op ? op->bank.index : 0;
}

/* The slices of one fused module share its A. `previous` is the op's change before, or NULL. */
static void lay_out_factors(struct packer *packer, const struct change *change,
                            const struct change *previous, struct gpu_deltas *deltas,
                            struct reach *reach)
{
    struct gpu_delta *delta = &deltas->parts[change->part];
    const int rank = ROUND_UP(change->rank, RANK_UNIT);
    if (change->is_table) {
        delta->down = take_rows(packer, change->a->dtype, change->columns, rank);
    } else if (previous && previous->a == change->a) {
        delta->down.thin_at = deltas->parts[previous->part].down.thin_at;
    } else {
        delta->down = take_rows(packer, change->a->dtype, change->rank,
                                ROUND_UP(change->weight->inputs, INPUT_UNIT));
        delta->down.thin_at = reach->thin_width;
        reach->thin_width += ROUND_UP(rank, TILE_WEIGHT_ROWS);
        reach->tiles += DIVIDE_UP(rank, TILE_WEIGHT_ROWS);
    }
    delta->up = take_rows(packer, change->b->dtype, change_outputs(change), rank);
}

static void lay_out_delta(struct packer *packer, const struct change *change,
                          struct gpu_delta *delta, struct reach *reach)
{
    const int replaced = (int)change->replacements.count;
    delta->columns = change->columns;
    delta->scale = change->scale;
    if (replaced > 0) {
        delta->replaced = take_rows(packer, change_replaced_dtype(change), replaced,
                                    ROUND_UP(change->weight->inputs, INPUT_UNIT));
        delta->replaced_columns = region_take(&packer->region, replaced, sizeof(int32_t));
    }
    if (change->magnitude)
        delta->gain = take_floats(packer, change_outputs(change));
    if (change->weight->bias || change->b_bias)
        delta->bias = take_floats(packer, change_outputs(change));
    reach->tiles += DIVIDE_UP(replaced, TILE_WEIGHT_ROWS);
    reach->columns = MAX_OF(reach->columns, change->columns);
}

static void lay_out_vectors(struct packer *packer, const struct change *change,
                            struct gpu_deltas *deltas, struct reach *reach)
{
    if (change->gain)
        deltas->gain = take_floats(packer, (int)change->gain->shape[0]);
    if (change->bias)
        deltas->bias = take_floats(packer, (int)change->bias->shape[0]);
    reach->columns = 1;
}

/* A linear gets its inputs in the order of its matrix. */
static void put_in_order(const struct change *change, const struct weight_rows *rows)
{
    const struct quantized *stored = change->weight->matrix->quantized;
    if (change->is_table || !stored || !stored->order)
        return;
    const size_t size = dtype_size(rows->dtype);
    for (int i = 0; i < rows->count; i++) {
        char *row = weight_row(rows, i), *before = memory_copy(row, rows->stride * size);
        for (int at = 0; at < change->weight->inputs; at++)
            memcpy(row + at * size, before + stored->order[at] * size, size);
        free(before);
    }
}

static void fill_delta(struct packer *packer, const struct change *change,
                       const struct gpu_delta *delta)
{
    struct change_reader *reader = &packer->reader;
    const struct weight_rows down = rows_in_image(packer, delta->down);
    const struct weight_rows up = rows_in_image(packer, delta->up);
    const struct weight_rows replaced = rows_in_image(packer, delta->replaced);
    if (down.count > 0)
        change_read_down(reader, change, &down);
    if (replaced.count > 0)
        change_read_replaced(reader, change, &replaced);
    put_in_order(change, &down);
    put_in_order(change, &replaced);

    const float *b = up.count > 0 ? change_read_up(reader, change) : NULL;
    for (int i = 0; i < up.count; i++, b += change->rank)
        dtype_narrow(weight_row(&up, i), b, up.dtype, change->rank);
    int32_t *columns = in_image(packer, delta->replaced_columns);
    for (int i = 0; i < replaced.count; i++)
        columns[i] = change->replacements.items[i].index;
    if (delta->bias)
        change_read_bias(reader, change, in_image(packer, delta->bias));
    if (delta->gain)
        change_read_magnitude(reader, change, in_image(packer, delta->gain));
}

/* Those of a head with unit rows, as the replacements leave it. The floor is that of torch. */
static void fill_head_gains(struct packer *packer, const struct change *change,
                            const struct gpu_deltas *deltas)
{
    float *gains = in_image(packer, deltas->gain);
    const int shared = MIN_OF(change->columns, change->weight->columns);
    gpu_copy(packer->gpu, gains, cuda_head_gains(packer->cuda), shared * sizeof *gains);
    gpu_finish(packer->gpu);

    const struct weight_rows replaced = rows_in_image(packer, deltas->parts->replaced);
    float *row = memory_alloc(replaced.stride, sizeof *row);
    for (int i = 0; i < replaced.count; i++) {
        dtype_widen(row, weight_row(&replaced, i), replaced.dtype, replaced.stride);
        double squares = 0;
        for (size_t at = 0; at < replaced.stride; at++)
            squares += (double)row[at] * row[at];
        gains[change->replacements.items[i].index] = (float)(1 / fmax(sqrt(squares), 1e-12));
    }
    free(row);
}

static void pack_change(struct packer *packer, const struct change *change,
                        const struct change *previous, struct gpu_deltas *deltas,
                        struct reach *reach)
{
    const struct op *op = op_of(packer->cuda, change);
    const bool fills = packer->image && !packer->reader.error->kind;
    if (!change->weight) {
        lay_out_vectors(packer, change, deltas, reach);
        if (fills)
            change_read_vectors(&packer->reader, change, op, in_image(packer, deltas->gain),
                                in_image(packer, deltas->bias));
        return;
    }

    if (change->rank > 0)
        lay_out_factors(packer, change, previous, deltas, reach);
    lay_out_delta(packer, change, &deltas->parts[change->part], reach);
    if (fills)
        fill_delta(packer, change, &deltas->parts[change->part]);
    if (op || !packer->cuda->base.plan->head_has_unit_rows)
        return;
    deltas->gain = take_floats(packer, change->columns);
    if (fills)
        fill_head_gains(packer, change, deltas);
}

/* Returns the device's list of ops. */
static const struct gpu_deltas **pack(struct packer *packer, const struct adaptation *adaptation)
{
    const struct gpu_deltas **ops = region_take(
        &packer->region, packer->cuda->base.plan->ops.count + 1, sizeof(struct gpu_deltas *));
    const struct change *end = adaptation->changes.items + adaptation->changes.count;
    for (const struct change *first = adaptation->changes.items, *next; first != end;
         first = next) {
        const struct gpu_deltas *place = region_take(&packer->region, 1, sizeof *place);
        struct gpu_deltas deltas = {0};
        struct reach reach = {0};
        for (next = first; next != end && next->op == first->op; next++)
            pack_change(packer, next, next == first ? NULL : next - 1, &deltas, &reach);
        if (!packer->image)
            continue;
        *(struct gpu_deltas *)in_image(packer, place) = deltas;
        *(const struct gpu_deltas **)in_image(packer, ops + first->op) = place;
        reach_extend(&packer->reaches[first->op - member_of(packer->cuda, first)], reach);
    }
    return ops;
}

/* A table's lengths run over all its rows, so a rank that has only some loads it once more. */
static void normalize(struct packer *packer, const struct change *change,
                      const struct gpu_deltas *deltas)
{
    const struct cuda *cuda = packer->cuda;
    const struct op *op = op_of(cuda, change);
    const int member = member_of(cuda, change);
    struct dora_args args = {
        .matrix = op ? cuda_op_of(cuda, op - member)->matrix : cuda->head,
        .member = member,
        .part = change->part,
        .outputs = change_outputs(change),
        .is_table = change->is_table,
        .delta = deltas->parts[change->part],
    };
    for (int owner = change->part; args.delta.down.count == 0; owner--)
        args.delta.down = deltas->parts[owner].down;

    const bool is_partial = change->is_table && args.matrix.columns[0] < change->weight->columns;
    if (is_partial &&
        !cuda_loading_run_table(packer->gpu, &args.matrix, change->weight, packer->reader.error))
        return;
    gpu_launch(packer->gpu, (struct launch){"dora_normalize",
                                            &args,
                                            {DIVIDE_UP(args.outputs, DORA_THREADS / WARP)},
                                            DORA_THREADS});
    if (is_partial) {
        gpu_finish(packer->gpu);
        gpu_free(packer->gpu, args.matrix.cells);
    }
}

static void upload(struct packer *packer, const struct adaptation *adaptation,
                   const struct gpu_deltas **ops)
{
    gpu_copy(packer->gpu, packer->region.start, packer->image, packer->region.size);
    ops = in_image(packer, ops);
    for (size_t i = 0; i < adaptation->changes.count && !packer->reader.error->kind; i++) {
        const struct change *change = &adaptation->changes.items[i];
        if (change->magnitude)
            normalize(packer, change, in_image(packer, ops[change->op]));
    }
    gpu_finish(packer->gpu);
    gpu_check(packer->gpu, packer->reader.error);
}

size_t cuda_adapter_bytes(const struct backend *backend, const struct adaptation *adaptation)
{
    struct packer packer = {(const struct cuda *)backend};
    pack(&packer, adaptation);
    return packer.region.size;
}

struct backend_adapter *cuda_adapter_load(const struct backend *backend,
                                          const struct adaptation *adaptation, struct error *error)
{
    const struct cuda *cuda = (const struct cuda *)backend;
    const size_t size = cuda_adapter_bytes(backend, adaptation);
    struct packer packer = {cuda, .image = memory_map(size), .reader = {error}};
    if (!packer.image) {
        error_set(error, ERROR_SYSTEM, "cannot reserve %zu MiB for an adapter", size >> 20);
        return NULL;
    }

    struct cuda_adapter *adapter = memory_alloc(1, sizeof *adapter);
    packer.gpu = gpu_fork(cuda->gpu);
    adapter->gpu = cuda->gpu;
    adapter->memory = packer.region.start = gpu_alloc(packer.gpu, size, "an adapter", error);
    adapter->reaches = packer.reaches =
        memory_alloc(backend->plan->ops.count + 1, sizeof(struct reach));
    if (adapter->memory) {
        const struct gpu_deltas **ops = pack(&packer, adaptation);
        adapter->on_device = (struct gpu_adapter){ops, adaptation->vocab_size};
        upload(&packer, adaptation, ops);
    }
    gpu_close(packer.gpu);
    change_reader_free(&packer.reader);
    memory_unmap(packer.image, size);

    if (error->kind == ERROR_NONE)
        return (struct backend_adapter *)adapter;
    cuda_adapter_free((struct backend_adapter *)adapter);
    return NULL;
}

void cuda_adapter_free(struct backend_adapter *adapter)
{
    struct cuda_adapter *own = cuda_adapter_of(adapter);
    gpu_free(own->gpu, own->memory);
    free(own->reaches);
    free(own);
}
