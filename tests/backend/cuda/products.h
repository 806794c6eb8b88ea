/* A linear of invented weights on the GPU, with no model around it. */
#pragma once

#include "backend/cuda/tiling.h"
#include "base/random.h"

enum {
    MOST_MEMBERS = 5
};

struct linear_shape {
    int inputs, columns[MAX_OP_VALUES];
    enum dtype dtype;
    enum coding coding;
    bool gated, has_bias;
    struct bank bank;
};

/* It points into itself, so it must not move. */
struct linear {
    struct linear_shape shape;
    struct tensor matrices[MOST_MEMBERS][MAX_OP_VALUES], biases[MOST_MEMBERS][MAX_OP_VALUES];
    struct op ops[MOST_MEMBERS];
    struct cuda_op placed[MOST_MEMBERS];
    struct plan plan;
    struct cuda cuda;
};

static inline void *device_copy(struct gpu *gpu, const void *from, size_t bytes)
{
    struct error error = {0};
    void *to = gpu_alloc(gpu, bytes, "a test", &error);
    if (from)
        gpu_copy(gpu, to, from, bytes);
    return to;
}

static inline bool linear_load(struct linear *l, struct gpu *gpu, struct linear_shape shape)
{
    *l = (struct linear){shape};
    const int members = MAX_OF(shape.bank.count, 1);
    for (int member = 0; member < members; member++) {
        struct op *op = &l->ops[member];
        *op = (struct op){shape.gated ? OP_GATED_LINEAR : OP_LINEAR, .bank = shape.bank};
        for (int part = 0; part < MAX_OP_VALUES && shape.columns[part]; part++) {
            struct tensor *matrix = &l->matrices[member][part], *bias = &l->biases[member][part];
            *matrix = tensor_of_shape("matrix", shape.columns[part], shape.inputs);
            *bias = tensor_of_shape("bias", 0, shape.columns[part]);
            matrix->descriptor = bias->descriptor = -1;
            matrix->offset = bias->offset = member * MAX_OP_VALUES + part;
            matrix->dtype = bias->dtype = shape.dtype;
            op->weights[op->weight_count++] =
                (struct weight){matrix, shape.has_bias ? bias : NULL, .inputs = shape.inputs,
                                .columns = shape.columns[part], .coding = shape.coding};
        }
    }
    l->plan.ops.items = l->ops;
    l->plan.ops.count = members;
    l->cuda =
        (struct cuda){{.plan = &l->plan}, gpu, {shape.dtype, .threads = 16}, .ops = l->placed};

    struct region counted = {0};
    cuda_weights_lay_out(&l->cuda, &counted);
    l->cuda.weight_memory = device_copy(gpu, NULL, counted.size);
    cuda_weights_lay_out(&l->cuda, &(struct region){l->cuda.weight_memory});
    return cuda_loading_run(&l->cuda, &(struct error){0});
}

/* Numbers that both 16-bit types hold exactly. */
static inline float *random_rows(size_t count)
{
    float *values = memory_alloc(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(int8_t)random_at(1, i) / 64;
    return values;
}
