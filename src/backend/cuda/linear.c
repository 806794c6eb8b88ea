/* Launches the products of linears and of banks. */
#include "backend/cuda/adapting.h"
#include "backend/cuda/tiling.h"

static int packed_width(const struct gpu_matrix *matrix, struct bank bank)
{
    return matrix->slabs * SLAB * (bank.kind == BANK_HEADS ? bank.count : 1);
}

void cuda_linear_lay_out(struct cuda *cuda, struct region *region)
{
    const struct plan *plan = cuda->base.plan;
    size_t row_bytes = packed_width(&cuda->head, (struct bank){0}) * sizeof(float);
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        const struct op *op = &plan->ops.items[i];
        const struct gpu_matrix *matrix = &cuda->ops[i].matrix;
        if (op->kind != OP_LINEAR && op->kind != OP_GATED_LINEAR)
            continue;
        const size_t copies = MAX_OF(plan->values.items[op->inputs[0]].top_k, 1);
        row_bytes = MAX_OF(row_bytes, copies * packed_width(matrix, op->bank) *
                                          dtype_size(matrix->input_type));
    }
    cuda->packed = gpu_take(region, cuda->most_rows, row_bytes);
}

struct view cuda_linear_input(struct cuda *cuda, const struct gpu_matrix *matrix, struct bank bank,
                              struct view value)
{
    if (value.type == matrix->input_type && !matrix->order && bank.kind != BANK_HEADS)
        return value;
    const int width = packed_width(matrix, bank);
    const struct pack_args args = {
        .from = value,
        .to = {cuda->packed, matrix->input_type, value.rows, width,
               matrix->input_type == DTYPE_F32 ? width : ROUND_UP(value.rows, SLAB_ROWS)},
        .inputs = matrix->inputs,
        .padded = matrix->slabs * SLAB,
        .order = matrix->order,
        .experts = bank.kind == BANK_EXPERTS ? cuda->dispatch.experts : NULL,
    };
    gpu_launch(cuda->gpu, (struct launch){"product_pack",
                                          &args,
                                          {value.rows, DIVIDE_UP(width, 4 * PACK_THREADS)},
                                          PACK_THREADS});
    return args.to;
}

static struct product_args args_of(const struct cuda_product *product,
                                   const struct gpu_dispatch *dispatch)
{
    const bool by_experts = product->bank.kind == BANK_EXPERTS;
    struct product_args args = {
        .matrix = *product->matrix,
        .input = product->input,
        .activation = product->activation,
        .is_bare = product->is_bare,
        .by_heads = product->bank.kind == BANK_HEADS,
        .chosen = by_experts ? dispatch->chosen : NULL,
        .first_rows = by_experts ? dispatch->first_rows : NULL,
    };
    memcpy(args.outputs, product->outputs, sizeof args.outputs);
    return args;
}

/* The most matrices that can have rows. */
static int busy_members(const struct cuda_product *product)
{
    const int members = product->matrix->members;
    return product->bank.kind == BANK_EXPERTS ? MIN_OF(members, product->input.rows) : members;
}

/* Some experts get more than their share, and their rows start anywhere within a tile. */
static int likely_rows(const struct cuda_product *product)
{
    const int rows = product->input.rows;
    if (product->bank.kind != BANK_EXPERTS || rows <= SLAB_ROWS)
        return rows;
    return MIN_OF(rows, 3 * rows / (2 * product->matrix->members) + SLAB_ROWS);
}

void cuda_linear_multiply_as(struct gpu *gpu, const struct cuda_product *product,
                             const struct gpu_dispatch *dispatch, struct spread spread)
{
    const struct gpu_matrix *matrix = product->matrix;
    struct product_args args = args_of(product, dispatch);
    args.tiling = spread.tiling;
    char name[48];
    snprintf(name, sizeof name, "product_%s_%s_%dx%d", coding_name(matrix->coding),
             dtype_name(matrix->type), spread.warp_panels, spread.warp_rows);

    const struct tiling t = spread.tiling;
    int blocks = DIVIDE_UP(matrix->panels, t.panel_warps * spread.warp_panels) *
                 DIVIDE_UP(likely_rows(product), t.row_warps * spread.warp_rows);
    if (spread.most_blocks)
        blocks = MIN_OF(blocks, spread.most_blocks);
    const int warps = t.panel_warps * t.row_warps +
                      (spread.warp_rows == WIDEST_WARP_ROWS ? COPYING_WARPS : t.copying_warps);
    gpu_launch(gpu, (struct launch){name,
                                    &args,
                                    {blocks, busy_members(product)},
                                    warps * WARP,
                                    tiling_shared_bytes(spread, matrix)});
}

void cuda_linear_multiply(struct gpu *gpu, const struct cuda_product *product,
                          const struct gpu_dispatch *dispatch)
{
    const struct gpu_matrix *matrix = product->matrix;
    const int rows = likely_rows(product), members = busy_members(product);
    if (rows == 0 || matrix->panels == 0)
        return;
    if (matrix->input_type != DTYPE_F32) {
        cuda_linear_multiply_as(gpu, product, dispatch,
                                tiling_choose(gpu_facts(gpu), matrix, rows, members));
        return;
    }
    const struct product_args args = args_of(product, dispatch);
    const size_t floats = (FLOAT_TILE_ROWS + FLOAT_TILE_PANELS * PANEL_COLUMNS) * FLOAT_STRIDE;
    gpu_launch(gpu, (struct launch){"product_float32",
                                    &args,
                                    {DIVIDE_UP(matrix->panels, FLOAT_TILE_PANELS), members,
                                     DIVIDE_UP(rows, FLOAT_TILE_ROWS)},
                                    FLOAT_THREADS,
                                    floats * sizeof(float)});
}

void cuda_linear_op(struct cuda *cuda, const struct op *op)
{
    const struct gpu_matrix *matrix = &cuda_op_of(cuda, op)->matrix;
    struct cuda_product product = {
        matrix, op->bank, cuda_linear_input(cuda, matrix, op->bank, cuda_view(cuda, op->inputs[0])),
        .activation = op->activation};
    for (int i = 0; i < MAX_OP_VALUES && op->outputs[i]; i++)
        product.outputs[i] = cuda_view(cuda, op->outputs[i]);
    cuda_adapting_multiply(cuda, &product, cuda_adapting_seating(cuda, op, op->inputs[0]));
}
