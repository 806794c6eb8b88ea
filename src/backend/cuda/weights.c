/* Chooses each matrix's format, and gives all weights their places. */
#include "backend/cuda/state.h"

/* Tensor cores take 16 bits, so only --dtype float32 keeps wider floats in a product. */
static enum dtype input_type_of(const struct cuda *cuda, const struct tensor *tensor)
{
    if (cuda->options.dtype != DTYPE_OTHER)
        return cuda->options.dtype;
    while (tensor->stored)
        tensor = tensor->stored;
    const enum dtype own = tensor->quantized ? tensor->quantized->dtype : tensor->dtype;
    return own == DTYPE_BF16 ? DTYPE_BF16 : DTYPE_F16;
}

static struct gpu_matrix format_of(const struct cuda *cuda, const struct weight *weight,
                                   bool is_table)
{
    const struct quantized *stored = weight->matrix->quantized;
    struct gpu_matrix matrix = {.input_type = input_type_of(cuda, weight->matrix),
                                .coding = stored ? stored->coding : weight->coding,
                                .inputs = weight->inputs,
                                .slabs = DIVIDE_UP(weight->inputs, SLAB)};
    const bool stays =
        matrix.input_type == DTYPE_F32 || (is_table && cuda->options.dtype == DTYPE_OTHER);
    matrix.type = stays && !matrix.coding ? weight->matrix->dtype : matrix.input_type;
    if (!matrix.coding) {
        matrix.cell_bytes = (int)dtype_size(matrix.type) * PANEL_COLUMNS * SLAB;
        return matrix;
    }

    const bool by_slabs = stored ? stored->group % SLAB == 0 || stored->group >= weight->inputs
                                 : matrix.coding == CODING_FP8;
    matrix.headers = by_slabs ? 1 : SLAB / SCALED_INPUTS;
    matrix.cell_bytes = PANEL_COLUMNS * (SLAB / (matrix.coding == CODING_INT4 ? 2 : 1) +
                                         matrix.headers * (int)sizeof(uint32_t));
    return matrix;
}

/* For the op and the rest of its bank. */
static struct gpu_matrix lay_out_matrix(const struct cuda *cuda, struct region *region,
                                        const struct op *op)
{
    /* A tied table is rounded as the head is, also in a stage without the head. */
    const bool is_tied = op_shares_the_head(plan_whole(cuda->base.plan), op);
    struct gpu_matrix m = format_of(cuda, op->weights, op_looks_up(op) && !is_tied);
    m.members = op_span(op);
    m.parts = op->weight_count;
    m.gated = op->kind == OP_GATED_LINEAR;
    for (int part = 0; part < m.parts; part++) {
        m.columns[part] = op->weights[part].columns;
        m.first_panels[part] = m.gated ? 0 : m.panels;
        m.panels = m.first_panels[part] + DIVIDE_UP(m.columns[part], m.gated ? 8 : PANEL_COLUMNS);
    }

    const size_t panels = (size_t)m.members * m.panels;
    for (const struct op *member = op; member < op + m.members; member++) {
        const struct quantized *stored = member->weights->matrix->quantized;
        m.has_order |= stored && stored->order;
        for (int part = 0; part < m.parts; part++)
            m.has_biases |= member->weights[part].bias != NULL;
    }
    if (m.has_biases)
        m.biases = gpu_take(region, panels, PANEL_COLUMNS * sizeof *m.biases);
    if (m.has_order)
        m.order = gpu_take(region, (size_t)m.members * m.inputs, sizeof *m.order);
    m.cells = gpu_take(region, panels * m.slabs, m.cell_bytes);
    return m;
}

void cuda_weights_lay_out(struct cuda *cuda, struct region *region)
{
    const struct plan *plan = cuda->base.plan;
    struct op head = {OP_LINEAR, .weight_count = 1};
    head.weights[0] = plan->head;
    if (plan->head.matrix)
        cuda->head = lay_out_matrix(cuda, region, &head);
    for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i])) {
        const struct op *op = &plan->ops.items[i];
        struct cuda_op *own = &cuda->ops[i];
        if (op_shares_the_head(plan, op))
            own->matrix = cuda->head;
        else if (op->weight_count > 0)
            own->matrix = lay_out_matrix(cuda, region, op);
        if (op->norm.gain)
            own->gain = gpu_take(region, op->norm.size, sizeof(float));
        if (op->norm.bias)
            own->bias = gpu_take(region, op->norm.size, sizeof(float));
        if (op->routing.bias)
            own->bias = gpu_take(region, op->routing.experts, sizeof(float));
        if (op->kind == OP_ANGLES)
            own->frequencies = gpu_take(region, op->rope->size / 2, sizeof(float));
    }
}

bool cuda_weights_check(const struct cuda *cuda, struct error *error)
{
    const struct plan *plan = cuda->base.plan;
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (i == 0 || op->bank.kind == BANK_NONE || op->bank.index == 0 ||
            op[-1].bank.index != op->bank.index - 1)
            continue;
        const struct gpu_matrix a = format_of(cuda, op[-1].weights, false);
        const struct gpu_matrix b = format_of(cuda, op->weights, false);
        if (a.coding != b.coding || a.type != b.type || a.headers != b.headers)
            return error_fail(error, ERROR_UNSUPPORTED,
                              "%s has another format than %s, and the CUDA kernel for experts "
                              "takes only one",
                              op->weights->module, op[-1].weights->module);
    }
    return true;
}
