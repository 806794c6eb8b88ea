/* Reads the checkpoint onto the GPU. Each thread reads some columns into its own pinned memory and
 * has a kernel put them in place, so that reading and copying overlap. */
#include "backend/cuda/kernels/loading.h"

#include "backend/cuda/state.h"
#include "base/pool.h"
#include "checkpoint/torch_view.h"

enum {
    PIECE_WEIGHTS = 1 << 21,
    FEWEST_COLUMNS = 64, /* in a piece, for tensors that lie input by input */
    MOST_THREADS = 16,
};

struct piece {
    const struct gpu_matrix *matrix;
    const struct weight *weight;
    int member, part, first, count;
};

struct loader_thread {
    struct gpu *gpu;
    char *pinned, *on_device;
    struct error error;
};

struct loader {
    struct gpu *gpu;
    ARRAY(struct piece) pieces;
    size_t most_bytes; /* of a piece */
    struct loader_thread threads[MOST_THREADS];
};

/* The parts of a piece, which lie alike in a thread's two memories. */
struct piece_parts {
    int32_t *is_refused;
    float *biases, *scales;
    uint8_t *zeros;
    char *weights;
    size_t bytes;
};

static int groups_of(const struct weight *weight)
{
    const struct quantized *stored = weight->matrix->quantized;
    return stored ? DIVIDE_UP(weight->inputs, stored->group) : 0;
}

static struct piece_parts parts_of(const struct piece *piece, char *memory)
{
    const struct tensor *tensor = piece->weight->matrix;
    const size_t count = piece->count, groups = groups_of(piece->weight);
    struct region region = {memory};
    struct piece_parts parts;
    parts.is_refused = region_take(&region, 1, sizeof(int32_t));
    parts.biases = region_take(&region, count, sizeof(float));
    parts.scales = region_take(&region, count * groups, sizeof(float));
    parts.zeros = region_take(&region, count * groups, 1);
    parts.weights = region_take(&region, count * piece->weight->inputs,
                                tensor->quantized ? 1 : dtype_size(tensor->dtype));
    parts.bytes = region.size;
    return parts;
}

static bool read_codes(const struct piece *piece, struct piece_parts to, struct error *error)
{
    const struct codes codes = {piece->first, piece->count, (uint8_t *)to.weights, to.zeros,
                                to.scales};
    return weight_read_codes(piece->weight, &codes, error);
}

/* Reads along the file, and says in `args` which way that is. */
static bool read_floats(const struct piece *piece, char *to, struct loading_args *args,
                        struct error *error)
{
    struct weight weight = *piece->weight;
    struct tensor transpose;
    if (weight.run == 0 && torch_view_transpose(weight.matrix, &transpose)) {
        weight.matrix = &transpose;
        weight.transposed = !weight.transposed;
    }
    const struct tensor *tensor = weight.matrix;
    if (!weight.transposed)
        return weight_slice_read((struct weight_slice){&weight, tensor, piece->first, piece->count},
                                 to, error);

    args->column_stride = 1;
    args->input_stride = piece->count;
    for (size_t input = 0; input < (size_t)weight.inputs; input++) {
        if (!tensor_read(tensor, input * tensor->shape[1] + weight_output(&weight, piece->first),
                         piece->count, to + input * piece->count * dtype_size(tensor->dtype),
                         error))
            return false;
    }
    return true;
}

static bool read_biases(const struct piece *piece, struct piece_parts to, struct error *error)
{
    const struct tensor *bias = piece->weight->bias;
    if (!bias)
        return true;
    void *stored = memory_alloc(piece->count, sizeof(float));
    const bool ok = weight_slice_read(
        (struct weight_slice){piece->weight, bias, piece->first, piece->count}, stored, error);
    dtype_widen(to.biases, stored, bias->dtype, piece->count);
    free(stored);
    return ok;
}

static const char *kernel_for(const struct piece *piece)
{
    if (piece->weight->matrix->quantized)
        return "loading_codes";
    if (!piece->matrix->coding)
        return "loading_floats";
    return piece->matrix->coding == CODING_FP8 ? "loading_as_fp8" : "loading_as_integers";
}

static void load_piece(void *context, int task, int thread)
{
    struct loader *loader = context;
    struct loader_thread *own = &loader->threads[thread];
    struct error *error = &own->error;
    if (!own->gpu) {
        own->gpu = gpu_fork(loader->gpu);
        own->pinned = gpu_pin(own->gpu, loader->most_bytes, "loading", error);
        own->on_device = gpu_alloc(own->gpu, loader->most_bytes, "loading", error);
    }

    const struct piece *piece = &loader->pieces.items[task];
    const struct tensor *tensor = piece->weight->matrix;
    const struct piece_parts here = parts_of(piece, own->pinned);
    const struct piece_parts there = parts_of(piece, own->on_device);
    struct loading_args args = {
        *piece->matrix,
        piece->member,
        piece->part,
        piece->first,
        piece->count,
        .weights = there.weights,
        .type = tensor->dtype,
        .column_stride = piece->weight->inputs,
        .input_stride = 1,
        .zeros = there.zeros,
        .scales = there.scales,
        .group = tensor->quantized ? tensor->quantized->group : 0,
        .groups = groups_of(piece->weight),
        .biases = piece->weight->bias ? there.biases : NULL,
        .is_refused = there.is_refused,
    };
    if (!own->pinned || error->kind || !read_biases(piece, here, error) ||
        !(tensor->quantized ? read_codes(piece, here, error)
                            : read_floats(piece, here.weights, &args, error)))
        return;

    gpu_copy(own->gpu, own->on_device, own->pinned, here.bytes);
    gpu_launch(own->gpu, (struct launch){kernel_for(piece),
                                         &args,
                                         {DIVIDE_UP(piece->count, LOADING_WARPS)},
                                         LOADING_WARPS * WARP});
    gpu_copy(own->gpu, here.is_refused, there.is_refused, sizeof(int32_t));
    gpu_finish(own->gpu);
    if (gpu_check(own->gpu, error) && *here.is_refused)
        error_set(error, ERROR_UNSUPPORTED,
                  "tensor %s has a weight that is NaN or beyond 65536, so it cannot be quantized; "
                  "see --quantization-ignore",
                  tensor->name);
}

static void upload_order(struct gpu *gpu, const struct gpu_matrix *matrix, int member,
                         const struct quantized *stored)
{
    int32_t *order = memory_alloc(matrix->inputs, sizeof *order);
    for (int i = 0; i < matrix->inputs; i++)
        order[i] = stored && stored->order ? stored->order[i] : i;
    gpu_copy(gpu, matrix->order + (size_t)member * matrix->inputs, order,
             matrix->inputs * sizeof *order);
    free(order);
}

static void add_member(struct loader *loader, const struct gpu_matrix *matrix, int member,
                       const struct weight *weights)
{
    if (matrix->order)
        upload_order(loader->gpu, matrix, member, weights->matrix->quantized);
    const int most = MAX_OF(PIECE_WEIGHTS / matrix->inputs, FEWEST_COLUMNS);
    for (int part = 0; part < matrix->parts; part++) {
        for (int first = 0; first < weights[part].columns; first += most) {
            const struct piece piece = {matrix, &weights[part],
                                        member, part,
                                        first,  MIN_OF(weights[part].columns - first, most)};
            array_push(&loader->pieces, piece);
            loader->most_bytes = MAX_OF(loader->most_bytes, parts_of(&piece, NULL).bytes);
        }
    }
}

static void upload_vector(struct gpu *gpu, float *to, const struct tensor *tensor, float added,
                          struct error *error)
{
    if (!tensor || error->kind)
        return;
    const size_t count = tensor->shape[0];
    float *floats = memory_alloc(count, sizeof *floats);
    tensor_read_floats(tensor, 0, count, floats, error);
    for (size_t i = 0; added != 0 && i < count; i++)
        floats[i] += added;
    gpu_copy(gpu, to, floats, count * sizeof *floats);
    free(floats);
}

static void load_pieces(struct loader *loader, int threads, struct error *error)
{
    size_t weights = 0;
    for (size_t i = 0; i < loader->pieces.count; i++)
        weights += (size_t)loader->pieces.items[i].count * loader->pieces.items[i].matrix->inputs;
    threads = (int)MIN_OF((size_t)MIN_OF(threads, MOST_THREADS), 1 + weights / PIECE_WEIGHTS / 4);
    struct pool *pool = error->kind ? NULL : pool_create(threads, error);
    if (!pool)
        return;
    pool_run(pool, (int)loader->pieces.count, load_piece, loader);
    pool_free(pool);

    for (struct loader_thread *own = loader->threads; own < loader->threads + threads; own++) {
        if (own->error.kind)
            error_set(error, own->error.kind, "%s", own->error.message);
        if (own->gpu)
            gpu_close(own->gpu);
        gpu_unpin(loader->gpu, own->pinned);
        gpu_free(loader->gpu, own->on_device);
    }
}

bool cuda_loading_run(struct cuda *cuda, struct error *error)
{
    const struct plan *plan = cuda->base.plan;
    struct loader loader = {cuda->gpu};
    if (plan->head.matrix)
        add_member(&loader, &cuda->head, 0, &plan->head);
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        const struct op *op = &plan->ops.items[i];
        const struct cuda_op *own = &cuda->ops[i];
        for (int member = 0; !op_shares_the_head(plan, op) && member < own->matrix.members;
             member++)
            add_member(&loader, &own->matrix, member, op[member].weights);
        upload_vector(cuda->gpu, own->gain, op->norm.gain, op->norm.plus_one, error);
        upload_vector(cuda->gpu, own->bias, op->norm.bias, 0, error);
        upload_vector(cuda->gpu, own->bias, op->routing.bias, 0, error);
        if (own->frequencies)
            gpu_copy(cuda->gpu, own->frequencies, op->rope->frequencies,
                     op->rope->size / 2 * sizeof(float));
    }
    load_pieces(&loader, cuda->options.threads, error);
    array_free(&loader.pieces);
    gpu_finish(cuda->gpu);
    return gpu_check(cuda->gpu, error) && !error->kind;
}

bool cuda_loading_run_table(struct gpu *gpu, struct gpu_matrix *table, const struct weight *whole,
                            struct error *error)
{
    table->columns[0] = whole->columns;
    table->panels = DIVIDE_UP(whole->columns, PANEL_COLUMNS);
    table->biases = NULL;
    table->cells = gpu_alloc(gpu, (size_t)table->panels * table->slabs * table->cell_bytes,
                             "a whole table", error);
    struct loader loader = {gpu};
    add_member(&loader, table, 0, whole);
    load_pieces(&loader, 1, error);
    array_free(&loader.pieces);
    if (error->kind)
        gpu_free(gpu, table->cells);
    return !error->kind;
}
