/* The choices of types that all back ends make alike. */
#include "backend/backend.h"

static bool has_stored_codes(const struct plan *plan)
{
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (op->weight_count > 0 && op->weights->matrix->quantized)
            return true;
    }
    return false;
}

static enum dtype cache_dtype(const struct plan *plan, enum dtype requested)
{
    /* The first linear makes keys and values; the head and the embedding may have another type. */
    const struct weight *first = plan_find_op(plan_whole(plan), OP_LINEAR)->weights;

    /* A quantized checkpoint may have left its first layers in bfloat16. */
    const bool runs_in_bf16 =
        first->matrix->dtype == DTYPE_BF16 && !has_stored_codes(plan_whole(plan));
    if (requested == DTYPE_BF16 || (requested == DTYPE_OTHER && runs_in_bf16))
        return DTYPE_BF16;

    /* Keys and values that are not kept would save nothing by being small. */
    return requested == DTYPE_F32 || plan->bidirectional ? DTYPE_F32 : DTYPE_F16;
}

void backend_choose_cache_type(struct backend *backend, const struct backend_options *options)
{
    backend->cache_dtype = cache_dtype(backend->plan, options->dtype);
    backend->cache_is_fp8 = options->fp8_cache && !backend->plan->bidirectional;
}

/* The type that the model runs in is that of --dtype, or else of its head or its embedding. */
float backend_factor_of(const struct plan *plan, const struct op *op, enum dtype requested)
{
    if (!op->round_factor)
        return op->factor;
    plan = plan_whole(plan);
    const struct weight *weight = plan->head.matrix ? &plan->head : plan->ops.items[0].weights;
    const enum dtype dtype = requested == DTYPE_OTHER ? weight->matrix->dtype : requested;
    if (dtype == DTYPE_BF16)
        return float_from_bf16(float_to_bf16(op->factor));
    return dtype == DTYPE_F16 ? float_from_f16(float_to_f16(op->factor)) : op->factor;
}
