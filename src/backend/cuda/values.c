/* Where and in which type each value lies. One that only products read is rounded by the op that
 * writes it, which saves a launch and changes no bit. */
#include <assert.h>

#include "backend/cuda/state.h"

static bool writes_narrow(const struct op *op)
{
    switch (op->kind) {
    case OP_LINEAR:
    case OP_GATED_LINEAR:
    case OP_NORM:
    case OP_ATTENTION:
    case OP_ACTIVATE:
    case OP_GATE:
    case OP_SELECT:
    case OP_DISPATCH:
        return true;
    default:
        return false;
    }
}

static enum dtype wanted_by(const struct gpu_matrix *matrix, struct bank bank)
{
    const bool as_it_lies = !matrix->has_order && bank.kind != BANK_HEADS;
    return as_it_lies ? matrix->input_type : DTYPE_F32;
}

static void want(enum dtype *type, enum dtype wanted)
{
    *type = *type == DTYPE_OTHER || *type == wanted ? wanted : DTYPE_F32;
}

void cuda_values_choose_types(struct cuda *cuda)
{
    const struct plan *plan = cuda->base.plan;
    enum dtype *types = cuda->value_types = memory_alloc(plan->values.count, sizeof *types);
    for (size_t i = 0; i < plan->values.count; i++)
        types[i] = cuda->options.keeps_values ? DTYPE_F32 : DTYPE_OTHER;
    want(&types[plan->result],
         plan->head.matrix ? wanted_by(&cuda->head, (struct bank){0}) : DTYPE_F32);

    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        const struct op *op = &plan->ops.items[i];
        const bool multiplies = op->kind == OP_LINEAR || op->kind == OP_GATED_LINEAR;
        for (int j = 0; j < MAX_OP_VALUES; j++) {
            want(&types[op->inputs[j]],
                 multiplies ? wanted_by(&cuda->ops[i].matrix, op->bank) : DTYPE_F32);
            if (j > 0 || !writes_narrow(op))
                want(&types[op->outputs[j]], DTYPE_F32);
            else if (multiplies)
                want(&types[op->outputs[j]], cuda->ops[i].matrix.input_type);
        }
    }
    for (size_t i = 0; i < plan->values.count; i++) {
        if (types[i] == DTYPE_OTHER || plan->values.items[i].width % SLAB != 0)
            types[i] = DTYPE_F32;
    }
}

struct view cuda_view(const struct cuda *cuda, int index)
{
    const struct plan_value *value = &cuda->base.plan->values.items[index];
    const size_t room =
        ROUND_UP(MAX_OF(cuda->rows[ROWS_TOKENS], cuda->rows[ROWS_GIVEN]), SLAB_ROWS);
    const int rows = cuda->rows[value->rows] * MAX_OF(value->top_k, 1);
    const enum dtype type = cuda->value_types[index];
    return (struct view){cuda->values + value->place * room, type, rows, value->width,
                         type == DTYPE_F32 ? value->stride : ROUND_UP(rows, SLAB_ROWS)};
}

const int32_t *cuda_seats_of(const struct cuda *cuda, int index)
{
    const struct plan_value *value = &cuda->base.plan->values.items[index];
    if (!cuda->adapts)
        return NULL;
    return value->top_k ? cuda->dispatch.seats : cuda->row_seats[value->rows];
}

void cuda_values_read(struct backend *backend, int value, struct columns rows, float *to)
{
    struct cuda *cuda = cuda_of(backend);
    const struct view view = cuda_view(cuda, value);
    assert(view.type == DTYPE_F32);
    const size_t width = view.width, stride = view.stride;
    const int together = width == stride ? MAX_OF(rows.count, 1) : 1;
    gpu_finish_if_watched(cuda->gpu);
    for (int i = 0; i < rows.count; i += together)
        gpu_copy(cuda->gpu, to + i * width, (float *)view.data + (rows.first + i) * stride,
                 together * width * sizeof *to);
    gpu_finish(cuda->gpu);
}
