/* Launches the ops around a bank of experts. */
#include "backend/cuda/kernels/routing.h"

#include "backend/cuda/adapting.h"

void cuda_routing_lay_out(struct cuda *cuda, struct region *region)
{
    const struct plan *plan = cuda->base.plan;
    size_t experts = 0, rows = 0;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct routing *routing = &plan->ops.items[i].routing;
        experts = MAX_OF(experts, (size_t)routing->experts);
        rows = MAX_OF(rows, (size_t)cuda->most_rows * routing->top_k);
    }
    cuda->dispatch.first_rows = gpu_take(region, experts + 1, sizeof(int32_t));
    cuda->dispatch.chosen = gpu_take(region, experts, sizeof(int32_t));
    cuda->dispatch.places = gpu_take(region, rows, sizeof(int32_t));
    cuda->dispatch.experts = gpu_take(region, rows, sizeof(int32_t));
    cuda->dispatch.seats = gpu_take(region, rows, sizeof(int32_t));
}

void cuda_routing_op(struct cuda *cuda, const struct op *op)
{
    const struct routing_args args = {
        .routing = op->routing,
        .bias = cuda_op_of(cuda, op)->bias,
        .seating = cuda_adapting_seating(cuda, op, op->inputs[0]),
        .x = cuda_view(cuda, op->inputs[0]),
        .routes = cuda_view(cuda, op->inputs[1]),
        .out = cuda_view(cuda, op->outputs[0]),
        .dispatch = cuda->dispatch,
        .seats = cuda_seats_of(cuda, op->inputs[0]),
    };
    const int tokens = MIN_OF(args.x.rows, args.out.rows), experts = op->routing.experts;
    if (op->kind == OP_ROUTE) {
        gpu_launch(
            cuda->gpu,
            (struct launch){"routing_choose", &args, {tokens}, WARP, 4 * sizeof(float) * experts});
        return;
    }

    const int sorters = ROUND_UP(MIN_OF(MAX_OF(experts, args.out.rows), SORT_THREADS), WARP);
    if (op->kind == OP_DISPATCH)
        gpu_launch(cuda->gpu, (struct launch){"routing_sort",
                                              &args,
                                              {tokens > 0},
                                              sorters,
                                              (WARP + SORT_RUNS * experts) * sizeof(int)});
    gpu_launch(cuda->gpu, (struct launch){op->kind == OP_DISPATCH ? "routing_copy" : "routing_mix",
                                          &args,
                                          {tokens, DIVIDE_UP(args.out.width, 4 * MOVE_THREADS)},
                                          MOVE_THREADS});
}
