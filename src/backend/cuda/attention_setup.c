/* Chooses the kernels for a plan's attention, and gives them their memory and tables. */
#include <stdio.h>

#include "backend/cuda/attention_state.h"

enum {
    PARTIALS_BYTES = 128 << 20,
    MOST_PARTIALS = 8192,
    SLIM_BLOCKS = 2,       /* on a multiprocessor; more read the cache no faster */
    BLOCK_OVERHEAD = 1024, /* bytes of shared memory that the driver takes for each */
    PLAIN = 0,             /* in place of a size for the tensor cores */
};

static struct form form_of(const struct plan *plan, const struct op *op)
{
    const struct axis queries = plan->values.items[op->inputs[0]].axis;
    return (struct form){
        .heads = queries.count,
        .kv_heads = plan->values.items[op->inputs[1]].axis.count,
        .size = queries.size,
        .value_size = op->attention.latent ? op->attention.latent : queries.size,
        .is_bidirectional = op->attention.bidirectional,
        .in_windows = op->attention.in_windows,
        .cache_group = op->cache_group,
    };
}

/* The size that the kernels for this form were compiled for. It depends on the model alone. */
static int kernel_size(const struct backend *backend, struct form form)
{
    if (backend->cache_dtype == DTYPE_F32)
        return PLAIN;
    for (int size = 64; size <= 256; size *= 2) {
        if (form.size <= size)
            return size;
    }
    const bool is_latent = form.value_size < form.size;
    return is_latent && form.size <= LATENT_SIZE && form.value_size <= LATENT_VALUE_SIZE
               ? LATENT_SIZE
               : PLAIN;
}

static struct block_shape shape_of(const struct cuda *cuda, struct form form, int warps)
{
    const struct backend *backend = &cuda->base;
    const int size = kernel_size(backend, form);
    if (size == PLAIN)
        return (struct block_shape){"attend_plain", WARP_ROWS, SLIM_WARPS,
                                    PLAIN_SHARED_BYTES((size_t)ROUND_UP(form.size, HEAD_PADDING))};

    const bool is_slim = warps == SLIM_WARPS;
    struct block_shape shape = {.rows = is_slim ? WARP_ROWS : BROAD_ROWS(size), .warps = warps};
    shape.shared_bytes = TENSOR_SHARED_BYTES(size, shape.rows, warps);
    if (!is_slim && IS_PIPED(size) && gpu_facts(cuda->gpu)->is_hopper) {
        shape.warps += COPYING_WARPS;
        shape.shared_bytes = PIPED_SHARED_BYTES(size);
        shape.is_piped = true;
    }
    const char *type = backend->cache_is_fp8                ? "fp8"
                       : backend->cache_dtype == DTYPE_BF16 ? "bf16"
                                                            : "f16";
    snprintf(shape.kernel, sizeof shape.kernel, "attend_%s_%s_%d", is_slim ? "slim" : "broad", type,
             size);
    return shape;
}

bool cuda_attention_check(const struct cuda *cuda, struct error *error)
{
    const struct plan *plan = cuda->base.plan;
    const struct gpu_facts *gpu = gpu_facts(cuda->gpu);
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind != OP_ATTENTION)
            continue;
        const struct form form = form_of(plan, op);
        if (op->attention.latent >= form.size)
            return error_fail(error, ERROR_UNSUPPORTED,
                              "the op attention has no CUDA kernel for latents that are all value");
        if (shape_of(cuda, form, SLIM_WARPS).shared_bytes > gpu->shared_bytes)
            return error_fail(error, ERROR_UNSUPPORTED,
                              "the op attention has no CUDA kernel for heads of %d on %s, whose "
                              "shared memory is too small",
                              form.size, gpu->name);
    }
    return true;
}

static enum dtype query_type(const struct backend *backend, struct form form)
{
    if (kernel_size(backend, form) == PLAIN)
        return DTYPE_F32;
    return backend->cache_is_fp8 ? DTYPE_BF16 : backend->cache_dtype;
}

static size_t partial_floats(struct form form)
{
    return (size_t)form.heads * (ROUND_UP(form.value_size, HEAD_PADDING) + PARTIAL_EXTRA);
}

static struct schedule make_schedule(const struct cuda *cuda, const struct op *op)
{
    const struct form form = form_of(cuda->base.plan, op);
    struct schedule schedule = {form, shape_of(cuda, form, SLIM_WARPS),
                                shape_of(cuda, form, BROAD_WARPS), query_type(&cuda->base, form)};
    if (form.is_bidirectional)
        schedule.unkept =
            cuda_cache_layout(&cuda->base, form.size, form.value_size < form.size, cuda->most_rows);
    if (schedule.broad.shared_bytes > gpu_facts(cuda->gpu)->shared_bytes)
        schedule.broad = schedule.slim;

    const int size = kernel_size(&cuda->base, form);
    const int span = size == PLAIN ? PLAIN_SPAN : SPAN_KEYS(size);
    const size_t spans = DIVIDE_UP(cuda->limits.sequence_length, span);
    const size_t wanted = form.is_bidirectional || spans == 1 ? 0 : spans * cuda->most_rows;
    const size_t room = PARTIALS_BYTES / sizeof(float) / partial_floats(form);
    const struct gpu_facts *gpu = gpu_facts(cuda->gpu);
    const size_t resident =
        (gpu->shared_bytes + BLOCK_OVERHEAD) / (schedule.slim.shared_bytes + BLOCK_OVERHEAD);
    schedule.rules = (struct dealing_rules){
        .kv_heads = form.kv_heads,
        .group = form.heads / form.kv_heads,
        .span = span,
        .broad_rows = schedule.broad.rows,
        .slim_blocks = (int)MIN_OF(resident, SLIM_BLOCKS) * gpu->multiprocessors,
        .partials = (int)MIN_OF(wanted, MIN_OF(room, MOST_PARTIALS)),
        .is_bidirectional = form.is_bidirectional,
        .in_windows = form.in_windows,
        .cache_group = form.cache_group,
        .block_size = cuda->limits.block_size,
        .window = form.is_bidirectional ? 0 : op->attention.window,
    };
    return schedule;
}

static int find_schedule(struct cuda *cuda, const struct op *op)
{
    struct cuda_attention *attention = cuda->attention;
    const struct form form = form_of(cuda->base.plan, op);
    size_t i = 0;
    while (i < attention->schedules.count &&
           memcmp(&attention->schedules.items[i].form, &form, sizeof form) != 0)
        i++;
    if (i == attention->schedules.count)
        array_push(&attention->schedules, make_schedule(cuda, op));
    return (int)i;
}

/* Leaves the rotary ops just before an attention to its store. By the plan their inputs are dead
 * then, but nothing has been written over them. */
static void defer_rotaries(struct cuda *cuda, const struct op *op, const int *readers)
{
    for (const struct op *before = op; before-- > cuda->base.plan->ops.items;) {
        const int turned = before->outputs[0], which = turned == op->inputs[1];
        if (before->kind != OP_ROTARY || turned != op->inputs[which] || readers[turned] != 1)
            return;
        attention_op_of(cuda, op)->turns[which] = before;
        attention_op_of(cuda, before)->is_deferred = true;
    }
}

static void study_plan(struct cuda *cuda)
{
    const struct plan *plan = cuda->base.plan;
    int *readers = memory_alloc(plan->values.count, sizeof *readers);
    readers[plan->result]++;
    for (size_t i = 0; i < plan->ops.count; i++) {
        for (int j = 0; j < MAX_OP_VALUES; j++)
            readers[plan->ops.items[i].inputs[j]]++;
    }

    cuda->attention->schedules.count = 0;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind != OP_ATTENTION)
            continue;
        attention_op_of(cuda, op)->schedule = find_schedule(cuda, op);
        if (!cuda->options.keeps_values)
            defer_rotaries(cuda, op, readers);
    }
    free(readers);
}

static size_t table_floats(const struct plan *plan, const struct op *op)
{
    const size_t heads = form_of(plan, op).heads;
    return op->attention.bias.table ? heads * 2 * plan->context : op->attention.slopes ? heads : 0;
}

void cuda_attention_lay_out(struct cuda *cuda, struct region *region)
{
    const struct plan *plan = cuda->base.plan;
    if (!cuda->attention) {
        cuda->attention = memory_alloc(1, sizeof *cuda->attention);
        cuda->attention->ops = memory_alloc(plan->ops.count, sizeof *cuda->attention->ops);
    }
    struct cuda_attention *attention = cuda->attention;
    study_plan(cuda);

    size_t query_bytes = 0, unkept_bytes = 0, partials = 0;
    for (size_t i = 0; i < attention->schedules.count; i++) {
        struct schedule *schedule = &attention->schedules.items[i];
        const struct form form = schedule->form;
        const size_t tasks = deal_most_tasks(&schedule->rules, cuda->most_rows);
        schedule->list =
            gpu_take(region, 1,
                     sizeof(struct task_counts) +
                         cuda->most_rows * (sizeof(int32_t) + sizeof(struct attention_merge)) +
                         tasks * sizeof(struct attention_task));
        query_bytes = MAX_OF(query_bytes, dtype_size(schedule->query_type) * form.heads *
                                              ROUND_UP(form.size, HEAD_PADDING));
        partials = MAX_OF(partials, schedule->rules.partials * partial_floats(form));
        unkept_bytes = MAX_OF(unkept_bytes, form.kv_heads * schedule->unkept.head_bytes);
    }
    attention->queries = gpu_take(region, cuda->most_rows, query_bytes);
    attention->partials = gpu_take(region, partials, sizeof(float));
    char *unkept = gpu_take(region, 1, unkept_bytes);
    for (size_t i = 0; i < attention->schedules.count; i++)
        attention->schedules.items[i].unkept.entries = unkept;

    for (size_t i = 0; i < plan->ops.count; i++) {
        if (plan->ops.items[i].kind == OP_ATTENTION)
            attention->ops[i].table =
                gpu_take(region, table_floats(plan, &plan->ops.items[i]), sizeof(float));
    }
}

static void fill_biases(const struct plan *plan, const struct op *op, float *to,
                        struct error *error)
{
    const struct attention *settings = &op->attention;
    const struct tensor *tensor = settings->bias.table;
    const size_t all_heads = tensor->shape[1], count = tensor->shape[0] * all_heads;
    float *by_bucket = memory_alloc(count, sizeof *by_bucket);
    tensor_read_floats(tensor, 0, count, by_bucket, error);
    for (int i = 0; i < form_of(plan, op).heads; i++) {
        const float *of_head = by_bucket + settings->first_head + i;
        for (int distance = -plan->context; distance < plan->context; distance++)
            *to++ = of_head[settings->bias.bucket_of(distance) * all_heads];
    }
    free(by_bucket);
}

/* The kernels add these to scores that are not scaled yet. */
static void load_table(struct cuda *cuda, const struct op *op, struct error *error)
{
    const size_t count = table_floats(cuda->base.plan, op);
    float *table = memory_alloc(count, sizeof *table);
    if (op->attention.bias.table)
        fill_biases(cuda->base.plan, op, table, error);
    else if (op->attention.slopes)
        memcpy(table, op->attention.slopes + op->attention.first_head, count * sizeof *table);
    for (size_t i = 0; i < count; i++)
        table[i] /= op->attention.scale;
    gpu_copy(cuda->gpu, attention_op_of(cuda, op)->table, table, count * sizeof *table);
    free(table);
}

bool cuda_attention_load(struct cuda *cuda, struct error *error)
{
    const struct plan *plan = cuda->base.plan;
    for (size_t i = 0; i < plan->ops.count; i++) {
        if (plan->ops.items[i].kind == OP_ATTENTION)
            load_table(cuda, &plan->ops.items[i], error);
    }
    return !error->kind && cuda_cache_load(cuda, error);
}

void cuda_attention_free(struct cuda *cuda)
{
    struct cuda_attention *attention = cuda->attention;
    cuda_cache_free(cuda);
    if (!attention)
        return;
    deal_free(&attention->deal);
    array_free(&attention->schedules);
    buffer_free(&attention->list);
    free(attention->ops);
    free(attention);
}
