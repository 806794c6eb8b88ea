/* Launches the ops that make a row from a few others. */
#include "backend/cuda/kernels/rows.h"

#include "backend/cuda/adapting.h"

bool cuda_rows_check(const struct cuda *cuda, struct error *error)
{
    const struct plan *plan = cuda->base.plan;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        const int longest =
            4 * NORM_FOURS * (op->norm.size % 4 ? RAGGED_NORM_THREADS : NORM_THREADS);
        if (op->kind == OP_NORM && op->norm.size > longest)
            return error_fail(error, ERROR_UNSUPPORTED,
                              "the norm %s is %d wide, but its CUDA kernel takes at most %d",
                              op->name, op->norm.size, longest);
    }
    return true;
}

void cuda_rows_lay_out(struct cuda *cuda, struct region *region)
{
    const struct plan *plan = cuda->base.plan;
    const struct op *op = plan_find_op(plan, OP_POOL);
    if (op)
        cuda->pooled = gpu_take(region, cuda->limits.sequences,
                                plan->values.items[op->outputs[0]].width * sizeof(float));
}

/* With no data for NO_VALUE. */
static struct view view_if_any(const struct cuda *cuda, int value)
{
    return value == NO_VALUE ? (struct view){0} : cuda_view(cuda, value);
}

static void look_up(struct cuda *cuda, const struct op *op)
{
    const struct share share = cuda->base.plan->share;
    const struct lookup_args args = {
        .kind = op->kind,
        .step = cuda->on_device,
        .table = cuda_op_of(cuda, op)->matrix,
        .own = {op->weights->skipped, op->weights->columns},
        .takes_given = op->kind == OP_EMBED_TOKENS && share.rank == 0,
        .takes_added = op->kind == OP_EMBED_TOKENS && share.rank + 1 >= share.ranks,
        .seating = cuda_adapting_seating(cuda, op, op->outputs[0]),
        .out = cuda_view(cuda, op->outputs[0]),
    };
    gpu_launch(cuda->gpu, (struct launch){"lookup_rows",
                                          &args,
                                          {args.out.rows, DIVIDE_UP(args.out.width, ROW_THREADS)},
                                          ROW_THREADS});
}

static void normalize(struct cuda *cuda, const struct op *op)
{
    const struct norm_args args = {
        .x = cuda_view(cuda, op->inputs[0]),
        .y = view_if_any(cuda, op->inputs[1]),
        .out = cuda_view(cuda, op->outputs[0]),
        .sum = view_if_any(cuda, op->outputs[1]),
        .gain = cuda_op_of(cuda, op)->gain,
        .bias = cuda_op_of(cuda, op)->bias,
        .seating = cuda_adapting_seating(cuda, op, op->outputs[0]),
        .size = op->norm.size,
        .eps = op->norm.eps,
        .factor = op->factor,
        .centered = op->norm.centered,
    };
    struct launch launch = {
        "norm_unit_length", &args, {args.out.rows}, ROW_THREADS, WARP * sizeof(double)};
    if (op->kind == OP_NORM) {
        launch.kernel = args.size % 4 == 0 ? "norm_rows" : "norm_ragged_rows";
        const int runs = args.out.width / args.size;
        const int together = args.size <= WARP_NORM ? MIN_OF(runs, ROW_THREADS / WARP) : 1;
        launch.blocks[1] = DIVIDE_UP(runs, together);
        launch.threads = together * ROUND_UP(DIVIDE_UP(args.size, 4 * NORM_FOURS), WARP);
    }
    gpu_launch(cuda->gpu, launch);
}

static void pool(struct cuda *cuda, const struct op *op)
{
    const struct pooler *pooler = &cuda->base.plan->pooler;
    struct pool_args args = {cuda->on_device, cuda_view(cuda, op->inputs[0]),
                             cuda_view(cuda, op->outputs[0]), cuda->pooled};
    memcpy(args.modes, pooler->modes, sizeof args.modes);
    gpu_launch(cuda->gpu, (struct launch){"rows_pool",
                                          &args,
                                          {cuda->chunks, DIVIDE_UP(args.x.width, ROW_THREADS),
                                           pooler->mode_count},
                                          ROW_THREADS});
}

static void make_rows(struct cuda *cuda, const struct op *op, const char *kernel)
{
    const struct plan *plan = cuda->base.plan;
    const struct plan_value *out = &plan->values.items[op->outputs[0]];
    struct rows_args args = {
        .kind = op->kind,
        .step = cuda->on_device,
        .x = view_if_any(cuda, op->inputs[0]),
        .y = view_if_any(cuda, op->inputs[1]),
        .out = cuda_view(cuda, op->outputs[0]),
        .activation = op->activation,
        .factor = backend_factor_of(plan, op, cuda->options.dtype),
        .heads = out->axis.count,
        .frequencies = cuda_op_of(cuda, op)->frequencies,
        .regrouping = op->regrouping,
        .x_rows = plan->values.items[op->inputs[0]].rows,
        .out_rows = out->rows,
        .chunks = cuda->chunks,
    };
    if (op->kind == OP_ANGLES) {
        args.factor = op->rope->gain;
        memcpy(args.spatial, op->rope->spatial, sizeof args.spatial);
    }
    gpu_launch(cuda->gpu,
               (struct launch){kernel,
                               &args,
                               {args.out.rows, DIVIDE_UP(args.out.width, 4 * ROW_THREADS)},
                               ROW_THREADS});
}

void cuda_rows_op(struct cuda *cuda, const struct op *op)
{
    switch (op->kind) {
    case OP_EMBED_TOKENS:
    case OP_EMBED_POSITIONS:
    case OP_EMBED_TYPES:
        look_up(cuda, op);
        break;
    case OP_NORM:
    case OP_UNIT_LENGTH:
        normalize(cuda, op);
        break;
    case OP_POOL:
        pool(cuda, op);
        break;
    case OP_ANGLES:
    case OP_SINUSOIDS:
    case OP_CONCATENATE:
    case OP_REGROUP:
    case OP_GIVEN:
        make_rows(cuda, op, "rows_make");
        break;
    default:
        make_rows(cuda, op, "rows_combine");
    }
}
