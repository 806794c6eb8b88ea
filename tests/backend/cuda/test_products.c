/* Every kernel of a product equals float64 within its format's error, and every other to the bit.
 */
#include <math.h>

#include "backend/cuda/products.h"
#include "unit.h"

enum {
    ROWS = 277,
    STRIDE = 288, /* of every value */
};

static struct gpu *gpu;

/* Experts 0 and 3 have no rows, and the others start anywhere within a tile. */
static const int32_t first_rows[] = {0, 0, 3, 270, 270, ROWS}, chosen[] = {1, 2, 4, -1, -1};

struct trial {
    struct linear linear;
    float *x;
    struct cuda_product product;
    struct gpu_dispatch dispatch;
    float *on_device, *outputs;
};

static int heads_of(struct linear_shape shape)
{
    return shape.bank.kind == BANK_HEADS ? shape.bank.count : 1;
}

static struct trial *begin_trial(struct linear_shape shape)
{
    struct trial *t = memory_alloc(1, sizeof *t);
    assert_true(linear_load(&t->linear, gpu, shape));
    t->x = random_rows(ROWS * STRIDE);
    t->on_device = device_copy(gpu, t->x, sizeof(float[ROWS][STRIDE]));
    t->outputs = device_copy(gpu, NULL, sizeof(float[MAX_OP_VALUES][ROWS][STRIDE]));
    t->linear.cuda.packed = device_copy(gpu, NULL, sizeof(float[ROWS + SLAB_ROWS][2 * STRIDE]));
    t->dispatch.first_rows = device_copy(gpu, first_rows, sizeof first_rows);
    t->dispatch.chosen = device_copy(gpu, chosen, sizeof chosen);

    t->product = (struct cuda_product){&t->linear.placed[0].matrix, shape.bank,
                                       .activation = shape.gated ? ACTIVATION_SILU : 0};
    for (int i = 0; i < MAX_OP_VALUES; i++)
        t->product.outputs[i] = (struct view){t->outputs + i * ROWS * STRIDE, DTYPE_F32, ROWS,
                                              shape.columns[i] * heads_of(shape), STRIDE};
    return t;
}

static void end_trial(struct trial *t)
{
    void *const memories[] = {t->on_device,          t->outputs,
                              t->linear.cuda.packed, t->linear.cuda.weight_memory,
                              t->dispatch.chosen,    t->dispatch.first_rows};
    for (size_t i = 0; i < COUNT_OF(memories); i++)
        gpu_free(gpu, memories[i]);
    free(t->x);
    free(t);
}

/* Returns [parts][ROWS][STRIDE], with zeros where nothing was written. */
static float *run(struct trial *t, struct columns rows, const struct spread *spread)
{
    const struct linear_shape shape = t->linear.shape;
    const struct view x = {t->on_device + rows.first * STRIDE, DTYPE_F32, rows.count,
                           shape.inputs * heads_of(shape), STRIDE};
    const size_t bytes = sizeof(float[MAX_OP_VALUES][ROWS][STRIDE]);
    gpu_zero(gpu, t->outputs, bytes);
    t->product.input = cuda_linear_input(&t->linear.cuda, t->product.matrix, shape.bank, x);
    if (spread)
        cuda_linear_multiply_as(gpu, &t->product, &t->dispatch, *spread);
    else
        cuda_linear_multiply(gpu, &t->product, &t->dispatch);

    float *result = memory_alloc(1, bytes);
    gpu_copy(gpu, result, t->outputs, bytes);
    struct error error = {0};
    gpu_finish(gpu);
    if (!gpu_check(gpu, &error))
        fail_msg("%s", error.message);
    return result;
}

static double exact_sum(const struct trial *t, int part, int row, int column)
{
    const struct linear_shape shape = t->linear.shape;
    const int head = column / shape.columns[part];
    int member = head;
    while (shape.bank.kind == BANK_EXPERTS && first_rows[member + 1] <= row)
        member++;
    column %= shape.columns[part];

    float weights[STRIDE], bias = 0;
    struct error error = {0};
    tensor_read_floats(&t->linear.matrices[member][part], (size_t)column * shape.inputs,
                       shape.inputs, weights, &error);
    if (shape.has_bias)
        tensor_read_floats(&t->linear.biases[member][part], column, 1, &bias, &error);
    double sum = 0;
    for (int i = 0; i < shape.inputs; i++)
        sum += (double)weights[i] * t->x[row * STRIDE + head * shape.inputs + i];
    return sum + bias;
}

/* The root mean square of the errors, over that of a sum. */
static double error_of(const struct trial *t, const float *result)
{
    const struct linear_shape shape = t->linear.shape;
    double squares = 0, count = 0;
    for (int i = 0; i < MAX_OP_VALUES * ROWS * STRIDE; i++) {
        const int part = i / (ROWS * STRIDE), row = i / STRIDE % ROWS, column = i % STRIDE;
        if (column >= shape.columns[part] * heads_of(shape) || (shape.gated && part > 0)) {
            assert_true(result[i] == 0);
            continue;
        }
        double exact = exact_sum(t, part, row, column);
        if (shape.gated)
            exact = exact / (1 + exp(-exact)) * exact_sum(t, 1, row, column);
        squares += (result[i] - exact) * (result[i] - exact);
        count++;
    }
    return sqrt(squares / count) / (0.018 * 1.15 * sqrt(shape.inputs));
}

static void compare_spreads(struct trial *t, const float *expected)
{
    static const struct spread of_all[] = {
        {1, 8, {3, 2, 2, 2, 1}, 5}, {1, 16, {1, 3, 3, 1, 3}, 7}, {1, 32, {2, 1, 5, 4, 3}}};
    static const struct spread of_ampere[] = {{2, 64, {4, 2, 2, 1, 2}, 2}};
    static const struct spread of_hopper[] = {
        {1, 64, {4, 2, 2, 2, 2}}, {1, 128, {4, 1, 5, 1, 4}, 2}, {1, 256, {8, 1, 3, 1, 2}, 1}};
    const bool is_hopper = gpu_facts(gpu)->is_hopper;
    const size_t count = COUNT_OF(of_all) + (is_hopper ? COUNT_OF(of_hopper) : COUNT_OF(of_ampere));
    for (size_t i = 0; i < count; i++) {
        const size_t own = i - COUNT_OF(of_all);
        struct spread spread = i < COUNT_OF(of_all) ? of_all[i]
                               : is_hopper          ? of_hopper[own]
                                                    : of_ampere[own];
        while (tiling_shared_bytes(spread, t->product.matrix) > gpu_facts(gpu)->shared_bytes)
            spread.tiling.stages--;
        float *result = run(t, (struct columns){0, ROWS}, &spread);
        if (memcmp((char *)result, (char *)expected, sizeof(float[MAX_OP_VALUES][ROWS][STRIDE])) !=
            0)
            fail_msg("warps of %d rows give other bits; error %g", spread.warp_rows,
                     error_of(t, result));
        free(result);
    }
}

static void check(struct linear_shape shape, double tolerance)
{
    struct trial *t = begin_trial(shape);
    float *all = run(t, (struct columns){0, ROWS}, NULL);
    const double error = error_of(t, all);
    if (!(error < tolerance))
        fail_msg("%s, %s: error %g", dtype_name(shape.dtype), coding_name(shape.coding), error);
    if (shape.dtype != DTYPE_F32)
        compare_spreads(t, all);

    for (int count = 1; shape.bank.kind != BANK_EXPERTS && count < ROWS / 2;
         count = 3 * count + 1) {
        float *few = run(t, (struct columns){count + 2, count}, NULL);
        assert_memory_equal(few, all + (count + 2) * STRIDE, sizeof(float) * count * STRIDE);
        free(few);
    }
    free(all);
    end_trial(t);
}

TEST(siblings_of_floats)
{
    for (enum dtype dtype = 0; dtype < DTYPE_OTHER; dtype++)
        check((struct linear_shape){275, {70, 9, 64}, dtype, .has_bias = true}, 1e-5);
}

TEST(gated)
{
    check((struct linear_shape){128, {75, 75}, DTYPE_BF16, .gated = true, .has_bias = true}, 1e-5);
}

TEST(narrow_outputs)
{
    for (int experts = 0; experts <= MOST_MEMBERS; experts += MOST_MEMBERS) {
        struct trial *t =
            begin_trial((struct linear_shape){70,
                                              {128, 128},
                                              DTYPE_BF16,
                                              .gated = true,
                                              .bank = {experts ? BANK_EXPERTS : 0, 0, experts}});
        float *wide = run(t, (struct columns){0, ROWS}, NULL);
        const int stride = t->product.outputs[0].stride = ROUND_UP(ROWS, SLAB_ROWS);
        t->product.outputs[0].type = DTYPE_BF16;
        float *narrow = run(t, (struct columns){0, ROWS}, NULL);
        for (int i = 0; i < ROWS * 128; i++) {
            const int row = i / 128, column = i % 128;
            const int at = (column / SLAB * stride + row) * SLAB + (column % SLAB ^ row % 8 * 8);
            assert_int_equal(((uint16_t *)narrow)[at], float_to_bf16(wide[row * STRIDE + column]));
        }
        compare_spreads(t, narrow);
        free(wide);
        free(narrow);
        end_trial(t);
    }
}

TEST(banks)
{
    for (enum dtype dtype = DTYPE_F32; dtype <= DTYPE_F16; dtype++) {
        check(
            (struct linear_shape){70, {26, 26}, dtype, .gated = true, .bank = {BANK_EXPERTS, 0, 5}},
            1e-5);
        check((struct linear_shape){70, {18}, dtype, .bank = {BANK_HEADS, 0, 3}}, 1e-5);
    }
}

/* Evenly spread weights lose 1 / steps of their size, and a little more to 16-bit rounding. */
TEST(codes)
{
    static const double tolerances[] = {
        [CODING_INT8] = 1.2 / 255, [CODING_INT4] = 1.0 / 15, [CODING_FP8] = 0.03};
    for (enum coding coding = CODING_INT8; coding < CODINGS; coding++) {
        for (enum dtype dtype = 0; dtype < DTYPE_OTHER; dtype++)
            check((struct linear_shape){150, {37}, dtype, coding}, tolerances[coding]);
    }
}

/* Little enough for compute-sanitizer's racecheck. */
TEST(every_spread_briefly)
{
    check((struct linear_shape){275, {37}, DTYPE_BF16, .has_bias = true}, 1e-5);
    check((struct linear_shape){150, {37}, DTYPE_F16, CODING_INT4}, 1.0 / 15);
}

/* An argument is a pattern for the tests to run. */
int main(int argc, char **argv)
{
    struct error error = {0};
    if (!(gpu = gpu_open(0, &error))) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(siblings_of_floats),
                                       cmocka_unit_test(gated),
                                       cmocka_unit_test(narrow_outputs),
                                       cmocka_unit_test(banks),
                                       cmocka_unit_test(codes),
                                       cmocka_unit_test(every_spread_briefly)};
    cmocka_set_test_filter(argv[1]);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    gpu_close(gpu);
    return failures;
}
