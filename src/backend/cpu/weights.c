/* Reads the checkpoint's tensors and packs them into cells, on all threads. The matrices lie in
 * the order in which a step uses them, so that decoding reads memory from start to end. They come
 * after all else, and get their places as they are loaded, since only then are their sizes known.
 */
#include "backend/cpu/coded.h"
#include "backend/cpu/compaction.h"
#include "checkpoint/torch_view.h"

static struct matrix lay_out_matrix(const struct cpu *cpu, struct region *region,
                                    const struct weight *weights, int count, bool gated)
{
    enum dtype dtype =
        cpu->dtype == DTYPE_BF16 || cpu->dtype == DTYPE_F16 ? cpu->dtype : weights->matrix->dtype;
    struct matrix matrix = {
        .format = {dtype, .round = dtype == DTYPE_BF16 && cpu->dtype != DTYPE_F32},
        .inputs = weights->inputs,
        .chunks = DIVIDE_UP(weights->inputs, CELL),
        .parts = count,
        .gated = gated,
    };
    coded_choose_format(&matrix, weights, cpu->dtype, cpu->kernels);

    for (int i = 0; i < count; i++) {
        matrix.panels = gated ? DIVIDE_UP(weights[i].columns, CELL)
                              : matrix.panels + DIVIDE_UP(weights[i].columns, PANEL);
        matrix.first_panels[i + 1] = matrix.panels;
        if (weights[i].bias)
            matrix.biases[i] = region_take(region, matrix_cells(&matrix, i), CELL * sizeof(float));
    }
    return matrix;
}

/* The most that its cells take. */
static size_t room_of(const struct plan *plan, const struct matrix *matrix)
{
    struct region counted = {0};
    if (compaction_suits(plan, matrix))
        region_take(&counted, matrix->panels + 1, sizeof *matrix->starts);
    region_take(&counted, matrix->panels, matrix_panel_bytes(matrix));
    return counted.size;
}

void weights_lay_out(struct cpu *cpu, struct region *region)
{
    const struct plan *plan = cpu->base.plan;
    if (plan->head.matrix)
        cpu->head = lay_out_matrix(cpu, region, &plan->head, 1, false);
    if (plan->head_has_unit_rows)
        cpu->head_gains = region_take(region, cpu->head.panels, PANEL * sizeof(float));
    cpu->head.op = (int)plan->ops.count;
    size_t cells_bytes = room_of(plan, &cpu->head);
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        struct op_weights *weights = &cpu->weights[i];
        if (op_shares_the_head(plan, op))
            weights->matrix = cpu->head;
        else if (op->weight_count > 0)
            weights->matrix = lay_out_matrix(cpu, region, op->weights, op->weight_count,
                                             op->kind == OP_GATED_LINEAR);
        weights->matrix.op = (int)i;
        weights->matrix.first_row = op->weights[0].skipped;
        weights->matrix.rows = op->weights[0].columns;
        weights->matrix.in_rows =
            op_looks_up(op) && !op_shares_the_head(plan, op) && !weights->matrix.format.coding;
        if (op->weight_count > 0 && !op_shares_the_head(plan, op))
            cells_bytes += room_of(plan, &weights->matrix);
        if (op->attention.bias.table)
            weights->distance_biases = region_take(region, op->attention.bias.table->shape[1],
                                                   2 * sizeof(float) * plan->context);
        if (op->kind != OP_NORM)
            continue;

        const struct norm *norm = &op->norm;
        weights->norm = (struct normalization){
            .size = norm->size, .eps = norm->eps, .centered = norm->centered};
        weights->norm.gain = region_take(region, norm->size, sizeof(float));
        if (norm->bias)
            weights->norm.bias = region_take(region, norm->size, sizeof(float));
    }
    cpu->cells = (struct region){region_take(region, 1, cells_bytes)};
}

struct loader_thread {
    ARRAY(float) stored, widened;
    struct coded_scratch coded;
    struct error error;
};

struct loader {
    struct cpu *cpu;
    struct loader_thread *threads;
    char *written; /* no memory beyond has been touched */

    /* The part being loaded. */
    const struct matrix *matrix;
    struct weight weight;
    struct tensor transpose;
    int part;
    int stripe_width; /* of codes */
};

/* A block of the checkpoint's matrix, in the cells' type. */
struct block {
    const char *first;
    size_t input_stride, column_stride; /* in elements */
    int inputs, columns;
};

static void fill_cell(char *restrict cell, enum dtype dtype, struct block block)
{
    /* Nearly every cell of a bfloat16 model: whole pairs move at once. */
    if (dtype == DTYPE_BF16 && block.input_stride == 1 && block.inputs == CELL) {
        for (int column = 0; column < block.columns; column++) {
#pragma GCC unroll 8
            for (int pair = 0; pair < CELL / 2; pair++)
                memcpy(cell + (pair * CELL + column) * sizeof(uint32_t),
                       block.first + (column * block.column_stride + 2 * pair) * sizeof(uint16_t),
                       sizeof(uint32_t));
        }
        return;
    }

    for (int input = 0; input < block.inputs; input++) {
        for (int column = 0; column < block.columns; column++) {
            size_t from = input * block.input_stride + column * block.column_stride;
            size_t to = cell_index(dtype, input, column);
            if (dtype == DTYPE_F32)
                memcpy(cell + 4 * to, block.first + 4 * from, 4);
            else
                memcpy(cell + 2 * to, block.first + 2 * from, 2);
        }
    }
}

static const char *convert(struct loader_thread *thread, enum dtype stored, size_t count,
                           enum dtype dtype)
{
    if (stored != dtype) {
        array_reserve(&thread->widened, count);
        dtype_widen(thread->widened.items, thread->stored.items, stored, count);
        dtype_narrow(thread->stored.items, thread->widened.items, dtype, count);
    }
    return (const char *)thread->stored.items;
}

/* These two return elements as `dtype`, in the thread's scratch memory, or NULL. */
static const char *read_as(struct loader_thread *thread, const struct tensor *tensor, size_t first,
                           size_t count, enum dtype dtype)
{
    array_reserve(&thread->stored, count);
    if (thread->error.kind ||
        !tensor_read(tensor, first, count, thread->stored.items, &thread->error))
        return NULL;
    return convert(thread, tensor->dtype, count, dtype);
}

static const char *read_slice_as(struct loader_thread *thread, struct weight_slice slice,
                                 enum dtype dtype)
{
    const size_t count = weight_slice_elements(slice);
    array_reserve(&thread->stored, count);
    if (thread->error.kind || !weight_slice_read(slice, thread->stored.items, &thread->error))
        return NULL;
    return convert(thread, slice.tensor->dtype, count, dtype);
}

/* A stripe is CELL rows of the stored matrix: a column of cells or, if transposed, a chunk. */
static void load_stripe(void *context, int stripe, int thread)
{
    const struct loader *loader = context;
    const struct weight *weight = &loader->weight;
    const struct matrix *matrix = loader->matrix;
    enum dtype dtype = matrix->format.dtype;
    bool transposed = weight->transposed;

    size_t length = (size_t)weight->matrix->shape[1];
    int rows = MIN_OF((transposed ? weight->inputs : weight->columns) - stripe * CELL, CELL);
    struct loader_thread *own = &loader->threads[thread];
    const struct weight_slice slice = {weight, weight->matrix, stripe * CELL, rows};
    const char *data =
        transposed ? read_as(own, weight->matrix, slice.first * length, rows * length, dtype)
                   : read_slice_as(own, slice, dtype);

    if (matrix->in_rows) {
        const size_t size = length * dtype_size(dtype);
        for (int i = 0; data && i < rows; i++)
            memcpy(matrix_row(matrix, (size_t)stripe * CELL + i), data + i * size, size);
        return;
    }

    int extent = transposed ? weight->columns : weight->inputs;
    for (int i = 0; data && i * CELL < extent; i++) {
        int across = MIN_OF(extent - i * CELL, CELL);
        const char *first =
            data + (i * CELL + (transposed ? weight_output(weight, 0) : 0)) * dtype_size(dtype);
        if (transposed)
            fill_cell(matrix_cell(matrix, matrix_place(matrix, loader->part, i), stripe), dtype,
                      (struct block){first, length, 1, .inputs = rows, .columns = across});
        else
            fill_cell(matrix_cell(matrix, matrix_place(matrix, loader->part, stripe), i), dtype,
                      (struct block){first, 1, length, .inputs = across, .columns = rows});
    }
}

static void load_coded_stripe(void *context, int index, int thread)
{
    const struct loader *loader = context;
    struct loader_thread *own = &loader->threads[thread];
    const int first = index * loader->stripe_width;
    const struct coded_stripe stripe = {
        loader->cpu->kernels, loader->matrix, loader->part, &loader->weight,
        .columns = {first, MIN_OF(loader->weight.columns - first, loader->stripe_width)}};
    if (!own->error.kind)
        coded_load(&stripe, &own->coded, &own->error);
}

static void load_floats(struct loader *loader, const float *to, const struct tensor *tensor)
{
    tensor_read_floats(tensor, 0, tensor->shape[0], (float *)to, &loader->threads[0].error);
}

static void load_norm(struct loader *loader, const struct normalization *to,
                      const struct norm *norm)
{
    load_floats(loader, to->gain, norm->gain);
    for (int i = 0; norm->plus_one && i < norm->size; i++)
        ((float *)to->gain)[i] += 1;
    if (norm->bias)
        load_floats(loader, to->bias, norm->bias);
}

static void load_bias(struct loader *loader, float *to, const struct weight *weight)
{
    const struct weight_slice slice = {weight, weight->bias, 0, weight->columns};
    const char *floats = read_slice_as(&loader->threads[0], slice, DTYPE_F32);
    if (floats)
        memcpy(to, floats, weight->columns * sizeof *to);
}

static void load_distance_biases(struct loader *loader, float *to, const struct distance_bias *bias)
{
    const int context = loader->cpu->base.plan->context;
    const int64_t heads = bias->table->shape[1];
    const float *table = (const float *)read_as(&loader->threads[0], bias->table, 0,
                                                bias->table->shape[0] * heads, DTYPE_F32);
    for (int head = 0; table && head < heads; head++) {
        for (int distance = -context; distance < context; distance++)
            *to++ = table[bias->bucket_of(distance) * heads + head];
    }
}

static void load_part(struct loader *loader)
{
    struct weight *weight = &loader->weight;
    struct pool *pool = loader->cpu->pool;
    if (!loader->matrix->in_rows && weight->run == 0 &&
        torch_view_transpose(weight->matrix, &loader->transpose)) {
        weight->matrix = &loader->transpose;
        weight->transposed = !weight->transposed;
    }
    if (loader->matrix->format.coding) {
        loader->stripe_width = coded_stripe_width(weight, pool_threads(pool));
        pool_run(pool, DIVIDE_UP(weight->columns, loader->stripe_width), load_coded_stripe, loader);
    } else {
        const int stripes = DIVIDE_UP(weight->transposed ? weight->inputs : weight->columns, CELL);
        pool_run(pool, stripes, load_stripe, loader);
    }
}

/* Padding must be zero, and a matrix may lie where one was before it became lean. */
static void clear_leftovers(struct loader *loader, const struct matrix *matrix)
{
    char *end = matrix->cells + matrix_bytes(matrix);
    if (loader->written > matrix->cells)
        memset(matrix->cells, 0, MIN_OF(loader->written, end) - matrix->cells);
    loader->written = MAX_OF(loader->written, end);
}

static void load_matrix(struct loader *loader, struct matrix *matrix, const struct weight *weights,
                        int count)
{
    struct cpu *cpu = loader->cpu;
    const bool compacts = compaction_suits(cpu->base.plan, matrix);
    size_t *starts = compacts ? region_take(&cpu->cells, matrix->panels + 1, sizeof *starts) : NULL;
    matrix->cells = region_take(&cpu->cells, 0, 1);
    clear_leftovers(loader, matrix);

    loader->matrix = matrix;
    for (loader->part = 0; loader->part < count; loader->part++) {
        loader->weight = weights[loader->part];
        load_part(loader);
        if (loader->weight.bias)
            load_bias(loader, matrix->biases[loader->part], &loader->weight);
    }
    if (compacts)
        compaction_run(cpu, matrix, starts);
    region_take(&cpu->cells, 1, matrix_bytes(matrix));
}

static void share_cells(struct matrix *table, const struct matrix *head)
{
    table->cells = head->cells;
    table->starts = head->starts;
    table->kernels = head->kernels;
}

static void link_matrices(struct cpu *cpu)
{
    const struct plan *plan = cpu->base.plan;
    const struct matrix *next = plan->head.matrix ? &cpu->head : NULL;
    for (size_t i = plan->ops.count; i-- > 0;) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind != OP_LINEAR && op->kind != OP_GATED_LINEAR)
            continue;
        cpu->weights[i].matrix.next = next;
        next = op->bank.kind == BANK_NONE ? &cpu->weights[i].matrix : NULL;
    }
    cpu->head.next = next;
}

static bool has_failed(const struct loader *loader, struct error *error)
{
    for (int i = 0; i < pool_threads(loader->cpu->pool); i++) {
        const struct error *own = &loader->threads[i].error;
        if (own->kind)
            error_set(error, own->kind, "%s", own->message);
    }
    return error->kind != ERROR_NONE;
}

bool weights_load(struct cpu *cpu, struct error *error)
{
    const struct plan *plan = cpu->base.plan;
    int threads = pool_threads(cpu->pool);
    struct loader loader = {cpu, memory_alloc(threads, sizeof *loader.threads), cpu->cells.start};

    if (plan->head.matrix)
        load_matrix(&loader, &cpu->head, &plan->head, 1);
    if (plan->head_has_unit_rows)
        head_measure(cpu);
    for (size_t i = 0; !has_failed(&loader, error) && i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        struct op_weights *weights = &cpu->weights[i];
        if (op_shares_the_head(plan, op))
            share_cells(&weights->matrix, &cpu->head);
        else if (op->weight_count > 0)
            load_matrix(&loader, &weights->matrix, op->weights, op->weight_count);
        if (op->kind == OP_NORM)
            load_norm(&loader, &weights->norm, &op->norm);
        if (weights->distance_biases)
            load_distance_biases(&loader, weights->distance_biases, &op->attention.bias);
    }

    link_matrices(cpu);

    char *end = cpu->cells.start + cpu->cells.size;
    memory_discard(end, cpu->weight_memory.start + cpu->weight_memory.size - end);
    cpu->base.weight_bytes = end - cpu->weight_memory.start;

    for (int i = 0; i < threads; i++) {
        struct loader_thread *thread = &loader.threads[i];
        array_free(&thread->stored);
        array_free(&thread->widened);
        coded_free_scratch(&thread->coded);
    }
    free(loader.threads);
    return error->kind == ERROR_NONE;
}
