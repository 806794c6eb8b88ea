/* The CUDA back end's op table, and the memory behind it. */
#include "backend/cuda/cuda.h"

#include "backend/cuda/adapter.h"
#include "backend/cuda/adapting.h"
#include "backend/cuda/attention.h"
#include "backend/cuda/exchange.h"
#include "backend/cuda/head.h"

#define USUAL_UTILIZATION 0.92

enum {
    DRIVER_RESERVE = 256 << 20, /* for kernels and graphs that are loaded later */
    NCCL_RESERVE = 1 << 30,
};

typedef void op_runner(struct cuda *cuda, const struct op *op);

static op_runner *const runners[OP_KINDS] = {
    [OP_EMBED_TOKENS] = cuda_rows_op,   [OP_EMBED_POSITIONS] = cuda_rows_op,
    [OP_EMBED_TYPES] = cuda_rows_op,    [OP_ANGLES] = cuda_rows_op,
    [OP_NORM] = cuda_rows_op,           [OP_LINEAR] = cuda_linear_op,
    [OP_GATED_LINEAR] = cuda_linear_op, [OP_ROTARY] = cuda_attention_op,
    [OP_ATTENTION] = cuda_attention_op, [OP_ADD] = cuda_rows_op,
    [OP_SCALE] = cuda_rows_op,          [OP_CLAMP] = cuda_rows_op,
    [OP_ACTIVATE] = cuda_rows_op,       [OP_GATE] = cuda_rows_op,
    [OP_UNIT_LENGTH] = cuda_rows_op,    [OP_SELECT] = cuda_rows_op,
    [OP_POOL] = cuda_rows_op,           [OP_CONCATENATE] = cuda_rows_op,
    [OP_ROUTE] = cuda_routing_op,       [OP_DISPATCH] = cuda_routing_op,
    [OP_MIX] = cuda_routing_op,         [OP_GIVEN] = cuda_rows_op,
    [OP_SINUSOIDS] = cuda_rows_op,      [OP_REGROUP] = cuda_rows_op,
    [OP_GATHER] = cuda_exchange_op,     [OP_SLICE] = cuda_exchange_op,
    [OP_COMBINE] = cuda_exchange_op,    [OP_SEND] = cuda_exchange_op,
    [OP_RECEIVE] = cuda_exchange_op,
};

static void run_op(struct backend *backend, const struct op *op)
{
    struct cuda *cuda = cuda_of(backend);
    if (!cuda->graph || !*cuda->graph)
        runners[op->kind](cuda, op);
    if (op + op_span(op) == backend->plan->ops.items + backend->plan->ops.count)
        cuda_steps_end_ops(cuda);
}

static void lay_out_buffers(struct cuda *cuda, struct region *region)
{
    cuda_steps_lay_out(cuda, region);
    cuda_linear_lay_out(cuda, region);
    cuda_rows_lay_out(cuda, region);
    cuda_routing_lay_out(cuda, region);
    cuda_adapting_lay_out(cuda, region);
    cuda_attention_lay_out(cuda, region);
    cuda_exchange_lay_out(cuda, region);
    if (cuda->base.plan->head.matrix)
        cuda_head_lay_out(cuda, region);
}

static size_t count_buffers(struct backend *backend, const struct step_limits *limits)
{
    struct region counted = {0};
    cuda_of(backend)->limits = *limits;
    lay_out_buffers(cuda_of(backend), &counted);
    return counted.size;
}

static size_t count_weights(const struct backend *backend, const struct plan *plan)
{
    struct cuda other = {{.plan = plan}, .options = ((const struct cuda *)backend)->options};
    struct region counted = {0};
    other.ops = memory_alloc(plan->ops.count, sizeof *other.ops);
    cuda_weights_lay_out(&other, &counted);
    free(other.ops);
    return counted.size;
}

static bool load(struct backend *backend, const struct step_limits *limits, struct error *error)
{
    struct cuda *cuda = cuda_of(backend);
    if (!cuda_exchange_connect(cuda, error))
        return false;
    backend->buffer_bytes = count_buffers(backend, limits);
    cuda->weight_memory = gpu_alloc(cuda->gpu, backend->weight_bytes, "the weights", error);
    cuda->buffer_memory = gpu_alloc(cuda->gpu, backend->buffer_bytes, "a step's buffers", error);
    if (error->kind)
        return false;
    cuda_weights_lay_out(cuda, &(struct region){cuda->weight_memory});
    lay_out_buffers(cuda, &(struct region){cuda->buffer_memory});
    cuda->seats = memory_alloc(cuda->most_rows, sizeof *cuda->seats);

    if (!cuda_loading_run(cuda, error) || !cuda_steps_load(cuda, error) ||
        !cuda_attention_load(cuda, error) ||
        (backend->plan->head.matrix && !cuda_head_load(cuda, error)))
        return false;
    gpu_finish(cuda->gpu);
    return gpu_check(cuda->gpu, error);
}

static void wait_for_all(struct backend *backend)
{
    gpu_finish(cuda_of(backend)->gpu);
}

static bool check(const struct backend *backend, struct error *error)
{
    return gpu_check(((const struct cuda *)backend)->gpu, error);
}

/* Freeing memory waits for the device, so an exchange that is stuck must be ended before. */
static void cuda_free(struct backend *backend)
{
    struct cuda *cuda = cuda_of(backend);
    cuda_steps_stop(cuda);
    cuda_exchange_free(cuda);
    cuda_steps_free(cuda);
    cuda_head_free(cuda);
    cuda_adapting_free(cuda);
    cuda_attention_free(cuda);
    gpu_free(cuda->gpu, cuda->buffer_memory);
    gpu_free(cuda->gpu, cuda->weight_memory);
    gpu_close(cuda->gpu);
    free(cuda->seats);
    free(cuda->value_types);
    free(cuda->ops);
    free(cuda);
}

static const struct backend_table table = {
    .block_bytes = cuda_cache_block_bytes,
    .tile_bytes = cuda_cache_tile_bytes,
    .read_tiles = cuda_cache_read_tiles,
    .write_tiles = cuda_cache_write_tiles,
    .count_buffers = count_buffers,
    .count_weights = count_weights,
    .load = load,
    .adapter_bytes = cuda_adapter_bytes,
    .load_adapter = cuda_adapter_load,
    .free_adapter = cuda_adapter_free,
    .begin = cuda_steps_begin,
    .sample = cuda_steps_sample,
    .collect = cuda_steps_collect,
    .wait = wait_for_all,
    .check = check,
    .read = cuda_values_read,
    .free = cuda_free,
};

static bool check_ops(const struct cuda *cuda, struct error *error)
{
    const struct plan *plan = cuda->base.plan;
    for (size_t i = 0; i < plan->ops.count; i++) {
        if (!runners[plan->ops.items[i].kind])
            return error_fail(error, ERROR_UNSUPPORTED, "the op %s has no CUDA kernel",
                              op_kind_name(plan->ops.items[i].kind));
    }
    return cuda_weights_check(cuda, error) && cuda_rows_check(cuda, error) &&
           cuda_attention_check(cuda, error);
}

/* A share that was asked for must be free. By default we make do with what is. */
static bool claim_memory(struct cuda *cuda, struct error *error)
{
    const struct gpu_facts *gpu = gpu_facts(cuda->gpu);
    const double asked = cuda->options.memory_utilization;
    const double usual = cuda->options.takes_free_memory ? 1 : USUAL_UTILIZATION;
    const size_t whole = (size_t)((asked ? asked : usual) * (double)gpu->total_memory);
    const size_t share = whole - MIN_OF(cuda->options.bytes_taken, whole);
    const size_t for_nccl = cuda->options.peers ? MIN_OF(NCCL_RESERVE, gpu->free_memory / 2) : 0;
    const size_t reserve = MIN_OF(DRIVER_RESERVE, gpu->free_memory / 8) + for_nccl;
    cuda->base.own_memory = MAX_OF(MIN_OF(share, gpu->free_memory - reserve), 1);
    return !asked || share <= gpu->free_memory ||
           error_fail(error, ERROR_TOO_LARGE,
                      "--gpu-memory-utilization %g asks for %zu MiB, but GPU %d has only %zu MiB "
                      "free; lower it, or end what else runs there",
                      asked, share >> 20, gpu->index, gpu->free_memory >> 20);
}

struct backend *cuda_create(const struct plan *plan, struct backend_options options,
                            struct error *error)
{
    struct gpu *gpu = gpu_open(options.index_on_host, error);
    if (!gpu)
        return NULL;

    struct cuda *cuda = memory_alloc(1, sizeof *cuda);
    options.is_eager |= options.keeps_values;
    *cuda = (struct cuda){{&cuda->table, plan}, gpu, options, .table = table};
    for (int kind = 0; kind < OP_KINDS; kind++)
        cuda->table.ops[kind] = run_op;
    backend_choose_cache_type(&cuda->base, &options);
    if (cuda->base.cache_dtype == DTYPE_F32 && options.dtype != DTYPE_F32)
        cuda->base.cache_dtype = DTYPE_F16;

    const struct gpu_facts *facts = gpu_facts(gpu);
    snprintf(cuda->base.description, sizeof cuda->base.description, "CUDA, %s, %s kernels",
             facts->name, facts->is_hopper ? "Hopper" : "Ampere");

    struct region counted = {0};
    cuda->ops = memory_alloc(plan->ops.count, sizeof *cuda->ops);
    cuda_weights_lay_out(cuda, &counted);
    cuda->base.weight_bytes = counted.size;
    cuda_values_choose_types(cuda);
    if (options.is_idle)
        gpu_release(gpu);
    if (check_ops(cuda, error) && claim_memory(cuda, error) && cuda_exchange_create(cuda, error))
        return &cuda->base;
    cuda_free(&cuda->base);
    return NULL;
}
