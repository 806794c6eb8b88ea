/* Builds the plan by hand, and runs it through the back end's own steps and graphs. */
#include "attention_rig.h"

#include <math.h>
#include <stdio.h>

enum {
    NO_BLOCK = 1 << 24
};

static void check(const struct gpu *gpu, struct error error)
{
    if (error.kind || !gpu_check(gpu, &error)) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

/* It lies at `place`, or if that is negative after all others. */
static int add_value(struct plan *plan, int heads, int size, int64_t place)
{
    const int width = heads * size, stride = ROUND_UP(width, ROW_ALIGNMENT);
    const struct plan_value value = {{AXIS_HEADS, heads, size},
                                     ROWS_TOKENS,
                                     width,
                                     stride,
                                     place < 0 ? plan->floats_per_token : (size_t)place};
    plan->floats_per_token = MAX_OF(plan->floats_per_token, value.place + stride);
    array_push(&plan->values, value);
    return (int)plan->values.count - 1;
}

static int add_rotary(struct plan *plan, const struct rig_model *model, int x)
{
    if (!model->turned)
        return x;
    const struct axis heads = plan->values.items[x].axis;
    const int turned = add_value(plan, heads.count, heads.size, -1);
    array_push(&plan->ops, (struct op){OP_ROTARY, .inputs = {x, RIG_ANGLES}, .outputs = {turned},
                                       .interleaved = model->interleaved});
    return turned;
}

static void describe(struct plan *plan, const struct rig_model *model)
{
    static const struct tensor head; /* only a plan with one gets graphs */
    const int latent = model->attention.latent, layers = MAX_OF(model->layers, 1);
    add_value(plan, 0, 0, -1);
    add_value(plan, 1, model->turned, -1);
    add_value(plan, model->heads, model->size, -1);
    add_value(plan, model->kv_heads, model->size, -1);
    add_value(plan, model->kv_heads, model->size, -1);

    /* As in a real plan, it may lie over the queries once they are turned. */
    const bool overlays = model->turned && layers == 1;
    add_value(plan, model->heads, latent ? latent : model->size,
              overlays ? (int64_t)plan->values.items[RIG_QUERIES].place : -1);

    for (int layer = 0; layer < layers; layer++) {
        struct op op = {OP_ATTENTION, .outputs = {RIG_OUT}, .attention = model->attention,
                        .cache_head = layer * model->kv_heads};
        op.inputs[0] = add_rotary(plan, model, RIG_QUERIES);
        op.inputs[1] = add_rotary(plan, model, RIG_KEYS);
        op.inputs[2] = latent ? NO_VALUE : RIG_VALUES;
        op.attention.scale = 1 / sqrtf((float)model->size);
        array_push(&plan->ops, op);
    }
    plan->result = RIG_OUT;
    plan->head.matrix = &head;
    plan->bidirectional = model->attention.bidirectional;
    plan->cache_group_count = !plan->bidirectional;
    plan->cache_groups[0] = (struct cache_group){model->attention.window, model->size,
                                                 layers * model->kv_heads, latent > 0};
}

static void lay_out(struct cuda *cuda, struct region *region)
{
    cuda_steps_lay_out(cuda, region);
    cuda_attention_lay_out(cuda, region);
}

struct rig *rig_create(struct gpu *gpu, const struct rig_model *model, struct step_limits limits,
                       struct backend_options options)
{
    struct rig *rig = memory_alloc(1, sizeof *rig);
    struct plan *plan = &rig->plan;
    describe(plan, model);
    plan->context = limits.sequence_length;
    limits.cache_groups = plan->cache_group_count;
    limits.blocks[0] = limits.sequences * DIVIDE_UP(limits.sequence_length, limits.block_size);
    rig->step = step_create(&limits);
    rig->aside = gpu_fork(gpu);

    struct cuda *cuda = &rig->cuda;
    *cuda = (struct cuda){
        {.plan = plan, .cache_dtype = model->dtype, .cache_is_fp8 = model->fp8},
        gpu,
        options,
        .limits = limits,
        .value_types = memory_alloc(plan->values.count, sizeof *cuda->value_types),
    };
    for (size_t i = 0; i < plan->values.count; i++)
        cuda->value_types[i] = DTYPE_F32;

    struct error error = {0};
    struct region counted = {0};
    cuda_attention_check(cuda, &error);
    lay_out(cuda, &counted);
    cuda->buffer_memory = gpu_alloc(gpu, counted.size, "buffers", &error);
    check(gpu, error);
    lay_out(cuda, &(struct region){cuda->buffer_memory});
    if (cuda_steps_load(cuda, &error))
        cuda_attention_load(cuda, &error);
    check(gpu, error);
    return rig;
}

void rig_free(struct rig *rig)
{
    cuda_steps_stop(&rig->cuda);
    cuda_steps_free(&rig->cuda);
    cuda_attention_free(&rig->cuda);
    gpu_free(rig->cuda.gpu, rig->cuda.buffer_memory);
    gpu_close(rig->aside);
    array_free(&rig->plan.ops);
    array_free(&rig->plan.values);
    free(rig->cuda.value_types);
    free(rig->step);
    free(rig);
}

int rig_block(const struct rig *rig, int slot, int index)
{
    const struct step_limits *limits = &rig->cuda.limits;
    return limits->blocks[0] - 1 - (index * limits->sequences + slot);
}

static void add_table(struct rig *rig, struct rig_chunk chunk)
{
    const int size = rig->cuda.limits.block_size, window = rig->plan.cache_groups[0].window;
    const int first = window ? MAX_OF(chunk.past + 1 - window, 0) / size : 0;
    const int end = DIVIDE_UP(chunk.past + chunk.count, size);
    for (int i = 0; i < DIVIDE_UP(rig->cuda.limits.sequence_length, size); i++)
        step_blocks(rig->step)[rig->step->block_count++] =
            i >= first && i < end ? rig_block(rig, chunk.slot, i) : NO_BLOCK;
}

void rig_set_step(struct rig *rig, const struct rig_chunk *chunks, int count)
{
    struct step *step = rig->step;
    step_clear(step);
    for (int i = 0; i < count; i++) {
        step_chunks(step)[step->chunk_count++] = (struct step_chunk){
            .slot = chunks[i].slot,
            .first_token = step->token_count,
            .token_count = chunks[i].count,
            .past = chunks[i].past,
            .tables = {step->block_count},
        };
        for (int j = 0; j < chunks[i].count; j++)
            step_tokens(step)[step->token_count++] = (struct step_token){.chunk = i};
        if (!rig->plan.bidirectional)
            add_table(rig, chunks[i]);
    }
    step->output_count = step->chunk_count;
}

void rig_begin(struct rig *rig)
{
    cuda_steps_begin(&rig->cuda.base, rig->step, NULL);
}

void rig_write(struct rig *rig, int value, struct columns rows, const float *from)
{
    const struct view view = cuda_view(&rig->cuda, value);
    const size_t stride = view.stride, width = view.width;
    float *padded = memory_alloc(rows.count * stride, sizeof *padded);
    for (int i = 0; i < rows.count; i++)
        memcpy(padded + i * stride, from + i * width, width * sizeof *from);
    gpu_copy(rig->aside, (float *)view.data + rows.first * stride, padded,
             rows.count * stride * sizeof *padded);
    gpu_finish(rig->aside);
    free(padded);
}

void rig_run(struct rig *rig)
{
    struct cuda *cuda = &rig->cuda;
    for (size_t i = 0; i < rig->plan.ops.count && !(cuda->graph && *cuda->graph); i++)
        cuda_attention_op(cuda, &rig->plan.ops.items[i]);
    cuda_steps_end_ops(cuda);
}

static float narrow_number(struct view view, const uint16_t *numbers, int row, int column)
{
    const size_t slab = (size_t)column / SLAB * view.stride + row;
    const uint16_t bits = numbers[slab * SLAB + (column % SLAB ^ row % SLAB_ROWS * 8)];
    return view.type == DTYPE_BF16 ? float_from_bf16(bits) : float_from_f16(bits);
}

void rig_read(struct rig *rig, int value, struct columns rows, float *to)
{
    const struct view view = cuda_view(&rig->cuda, value);
    const bool is_narrow = view.type != DTYPE_F32;
    const size_t count = (size_t)view.stride * (is_narrow ? view.width : view.rows);
    void *all = memory_alloc(count, dtype_size(view.type));
    gpu_copy(rig->cuda.gpu, all, view.data, count * dtype_size(view.type));
    gpu_finish(rig->cuda.gpu);
    check(rig->cuda.gpu, (struct error){0});
    for (int row = rows.first; row < rows.first + rows.count; row++) {
        for (int i = 0; i < view.width; i++)
            *to++ = is_narrow ? narrow_number(view, all, row, i)
                              : ((const float *)all)[(size_t)row * view.stride + i];
    }
    free(all);
}
