/* Runs every kernel of every tier on the same seeded inputs. Each result is checked against plain
 * scalar code, and a digest of all the bits must equal that of portable C. It needs only libc, so
 * that it can be cross-compiled. With --list it names the tiers that this CPU runs. */
#include "base/denormals.h"
#include "trial.h"

enum {
    ROWS = 60, /* a multiple of every tier's tile */
    MAX_CHUNKS = 5,
    MAX_INPUTS = MAX_CHUNKS * CELL,
    MAX_COUNT = 160,
    MAX_RANK = 18,
};

struct operands {
    struct format format;
    int inputs;
    float left[ROWS][MAX_INPUTS], bias[PANEL];
    float cells[MAX_CHUNKS][2][CELL * CELL];
};

static float dot(const struct operands *operands, int row, int column)
{
    enum dtype dtype = operands->format.dtype;
    float sum = 0;
    for (int turn = 0; turn < ROUND_UP(operands->inputs, CELL); turn++) {
        int i = dtype == DTYPE_BF16 ? turn ^ 1 : turn;
        float x = i < operands->inputs ? operands->left[row][i] : 0;
        if (operands->format.round)
            x = float_from_bf16(float_to_bf16(x));
        sum = fmaf(
            x, cell_get(operands->cells[i / CELL][column / CELL], dtype, i % CELL, column % CELL),
            sum);
    }
    return sum;
}

/* With `paged`, the chunks are found by their offsets, and there is no bias. */
static void check_tile(struct trial *trial, const struct operands *operands, int first, int rows,
                       bool paged)
{
    float tile[MAX_TILE_ROWS * MAX_INPUTS];
    for (int row = 0; row < rows; row++)
        trial->kernels->pack(tile, row, rows, operands->left[first + row], operands->inputs,
                             operands->format);

    size_t offsets[MAX_CHUNKS];
    for (int i = 0; i < MAX_CHUNKS; i++)
        offsets[i] = i * sizeof operands->cells[0];
    float out[(MAX_TILE_ROWS + 1) * OUT_STRIDE];
    for (size_t i = 0; i < COUNT_OF(out); i++)
        out[i] = GUARD;
    trial->kernels->multiply(&(struct product){
        .format = operands->format,
        .rows = rows,
        .chunks = DIVIDE_UP(operands->inputs, CELL),
        .tile = tile,
        .columns = {(const char *)operands->cells[0][0], (const char *)operands->cells[0][1]},
        .chunk_stride = paged ? 0 : sizeof operands->cells[0],
        .chunk_offsets = paged ? offsets : NULL,
        .biases = {paged ? NULL : operands->bias, paged ? NULL : operands->bias + CELL},
        .out = out,
        .out_stride = OUT_STRIDE,
        .prefetch_lines = 2,
        .streams = paged ? STREAM_NOTHING : rows % STREAMINGS,
    });

    for (int i = 0; i < (int)COUNT_OF(out); i++) {
        int row = i / OUT_STRIDE;
        int column = i % OUT_STRIDE;
        if (row < rows && column < PANEL) {
            float sum = dot(operands, first + row, column);
            expect(trial, "multiply", out[i], paged ? sum : sum + operands->bias[column], 0);
        } else if (out[i] != GUARD) {
            expect(trial, "multiply's guard", out[i], GUARD, 0);
        }
    }
}

static void check_product(struct trial *trial, struct format format, int inputs)
{
    struct operands operands = {format, inputs};
    for (int row = 0; row < ROWS; row++)
        fill(trial, operands.left[row], MAX_INPUTS, 3);
    fill(trial, operands.bias, PANEL, 1);
    for (int cell = 0; cell < 2 * MAX_CHUNKS; cell++) {
        float values[CELL * CELL];
        fill(trial, values, CELL * CELL, 1);
        for (int i = 0; i < CELL * CELL; i++)
            cell_set(operands.cells[cell / 2][cell % 2], format.dtype, i / CELL, i % CELL,
                     values[i]);
    }

    /* However the rows are cut into tiles, the same results enter the digest in the same order. */
    for (int wanted = 1; wanted <= MAX_TILE_ROWS; wanted++) {
        int rows = MIN_OF(wanted, trial->kernels->tile_rows);
        for (int first = 0; first < ROWS; first += rows)
            check_tile(trial, &operands, first, MIN_OF(rows, ROWS - first), inputs % 2 == 0);
    }
}

static void check_normalize(struct trial *trial, int size, bool centered)
{
    float x[MAX_COUNT], gain[MAX_COUNT], bias[MAX_COUNT], out[MAX_COUNT + 1];
    fill(trial, x, size, 5);
    fill(trial, gain, size, 2);
    fill(trial, bias, size, 1);
    out[size] = GUARD;
    trial->kernels->normalize(
        out, x, &(struct normalization){gain, centered ? bias : NULL, size, 0.25f, centered});

    double mean = 0;
    double variance = 0.25;
    for (int i = 0; centered && i < size; i++)
        mean += (double)x[i] / size;
    for (int i = 0; i < size; i++)
        variance += (x[i] - mean) * (x[i] - mean) / size;
    for (int i = 0; i < size; i++)
        expect(trial, "normalize", out[i],
               (x[i] - mean) / sqrt(variance) * gain[i] + (centered ? bias[i] : 0), 3e-6);
    expect(trial, "normalize's guard", out[size], GUARD, 0);
}

static void check_add_and_rotate(struct trial *trial, int half)
{
    int size = 2 * half;
    float x[MAX_COUNT], y[MAX_COUNT], out[MAX_COUNT + 1];
    fill(trial, x, size, 4);
    fill(trial, y, size, 1);
    out[size] = GUARD;

    float factor = half % 2 ? 1 : 0.22f;
    trial->kernels->add(out, x, y, factor, size);
    for (int i = 0; i < size; i++)
        expect(trial, "add", out[i], x[i] + y[i] * factor, 0);

    trial->kernels->rotate(out, x, y, size);
    for (int i = 0; i < half; i++) {
        expect(trial, "rotate", out[i], x[i] * y[i] - x[half + i] * y[half + i], 0);
        expect(trial, "rotate", out[half + i], x[half + i] * y[i] + x[i] * y[half + i], 0);
    }
    expect(trial, "rotate's guard", out[size], GUARD, 0);
}

static double silu(double x)
{
    return x / (1 + exp(-x));
}

static double gelu(double x)
{
    return x * erfc(-x * M_SQRT1_2) / 2;
}

static double gelu_quick(double x)
{
    return x / (1 + exp(-1.702 * x));
}

static double gelu_tanh(double x)
{
    return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
}

static double relu(double x)
{
    return fmax(x, 0);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static void check_activations(struct trial *trial, int count, float scale)
{
    const struct {
        const char *name;
        activation_kernel *kernel;
        double (*function)(double);
        double tolerance;
    } cases[] = {
        {"silu", trial->kernels->silu, silu, 3e-7 * scale},
        {"gelu", trial->kernels->gelu, gelu, 3e-7 * scale},
        {"gelu_quick", trial->kernels->gelu_quick, gelu_quick, 3e-7 * scale},
        {"gelu_tanh", trial->kernels->gelu_tanh, gelu_tanh, 3e-7 * scale},
        {"relu", trial->kernels->relu, relu, 1e-7 * scale},
        {"tanh", trial->kernels->tanh, tanh, 7e-7},
        {"sigmoid", trial->kernels->sigmoid, sigmoid, 3e-7},
    };
    float x[MAX_COUNT], factor[MAX_COUNT], out[MAX_COUNT + 1];
    fill(trial, x, count, scale);
    fill(trial, factor, count, 1);
    out[count] = GUARD;

    for (size_t which = 0; which < COUNT_OF(cases); which++) {
        for (int gated = 0; gated < 2; gated++) {
            cases[which].kernel(out, x, gated ? factor : NULL, count);
            for (int i = 0; i < count; i++)
                expect(trial, cases[which].name, out[i],
                       cases[which].function(x[i]) * (gated ? factor[i] : 1),
                       cases[which].tolerance);
        }
    }
    expect(trial, "an activation's guard", out[count], GUARD, 0);
}

static void check_fill_cell(struct trial *trial, enum dtype dtype, bool rows_are_columns)
{
    float values[CELL * OUT_STRIDE], cell[CELL * CELL + 1];
    fill(trial, values, COUNT_OF(values), 3);
    const int rows = 1 + random_below(&trial->random, 2 * CELL);
    const int width = 1 + random_below(&trial->random, 2 * CELL);
    const struct patch patch = {values, OUT_STRIDE, MIN_OF(rows, CELL), MIN_OF(width, CELL),
                                rows_are_columns};
    const size_t end = cell_bytes(dtype) / sizeof *cell;
    cell[end] = GUARD;

    trial->kernels->fill_cell((char *)cell, dtype, &patch);
    for (int i = 0; i < CELL * CELL; i++) {
        const int row = i / CELL, column = i % CELL;
        const float value = row < rows && column < width ? values[row * OUT_STRIDE + column] : 0;
        expect(trial, "fill_cell",
               rows_are_columns ? cell_get(cell, dtype, column, row)
                                : cell_get(cell, dtype, row, column),
               dtype == DTYPE_F32 ? value : float_from_bf16(float_to_bf16(value)), 0);
    }
    expect(trial, "fill_cell's guard", cell[end], GUARD, 0);
}

static void check_scale_and_cap(struct trial *trial, int count, float scale)
{
    float x[MAX_COUNT], out[MAX_COUNT + 1];
    fill(trial, x, count, scale);
    x[1] = INFINITY;
    x[2] = -INFINITY;
    out[count] = GUARD;

    trial->kernels->scale(memcpy(out, x, count * sizeof *x), 0.3f, count);
    for (int i = 0; i < count; i++)
        expect(trial, "scale", out[i], x[i] * 0.3f, 0);

    x[0] = NAN;
    trial->kernels->soft_cap(memcpy(out, x, count * sizeof *x), 7, count);
    expect(trial, "soft_cap's NaN", isnan(out[0]) ? 1 : 0, 1, 0);
    for (int i = 1; i < count; i++) {
        double wanted = 7 * tanh(x[i] / 7.0);
        expect(trial, "soft_cap", out[i], wanted, 7e-7 * fabs(wanted));
    }
    expect(trial, "soft_cap's guard", out[count], GUARD, 0);
}

static void check_softmax(struct trial *trial, int count, float scale)
{
    float x[MAX_COUNT], out[MAX_COUNT + 1];
    fill(trial, x, count, scale);
    int masked = random_below(&trial->random, count);
    x[masked] = NAN;
    float largest = -INFINITY;
    for (int i = 0; i < count; i++)
        largest = x[i] > largest ? x[i] : largest;
    expect(trial, "maximum", trial->kernels->maximum(x, count), largest, 0);

    x[masked] = -INFINITY;
    out[count] = GUARD;
    float sum = trial->kernels->exponentiate(out, x, count, largest, 0.5f);
    double wanted_sum = 0;
    for (int i = 0; i < count; i++) {
        double wanted = exp2((x[i] - largest) * 0.5);
        expect(trial, "exponentiate", out[i], wanted, i == masked ? 0 : 4e-7 * wanted + 1e-37);
        wanted_sum += wanted;
    }
    expect(trial, "exponentiate's sum", sum, wanted_sum, 1e-6 * wanted_sum);
    expect(trial, "exponentiate's guard", out[count], GUARD, 0);
}

static void check_tilt(struct trial *trial, int count, int first)
{
    float x[MAX_COUNT], out[MAX_COUNT + 1];
    fill(trial, x, count, 9);
    x[random_below(&trial->random, count)] = -INFINITY;
    memcpy(out, x, count * sizeof *x);
    out[count] = GUARD;
    const float slope = 0.7071068f, maximum = trial->kernels->tilt(out, count, slope, first);

    float largest = -INFINITY;
    for (int i = 0; i < count; i++) {
        const float wanted = fmaf((float)(first + i), slope, x[i]);
        expect(trial, "tilt", out[i], wanted, 0);
        largest = fmaxf(largest, wanted);
    }
    expect(trial, "tilt's maximum", maximum, largest, 0);
    expect(trial, "tilt's guard", out[count], GUARD, 0);
}

static void check_clamp(struct trial *trial, int count)
{
    float x[MAX_COUNT], out[MAX_COUNT + 1];
    fill(trial, x, count, 3);
    x[0] = NAN;
    out[count] = GUARD;
    trial->kernels->clamp(out, x, 1.5f, count);
    expect(trial, "clamp's NaN", isnan(out[0]) ? 1 : 0, 1, 0);
    for (int i = 1; i < count; i++)
        expect(trial, "clamp", out[i], fminf(fmaxf(x[i], -1.5f), 1.5f), 0);
    expect(trial, "clamp's guard", out[count], GUARD, 0);
}

static void check_merge(struct trial *trial, int width)
{
    float a[MAX_COUNT + PARTIAL_EXTRA], b[MAX_COUNT + PARTIAL_EXTRA];
    float total[MAX_COUNT + PARTIAL_EXTRA] = {0};
    fill(trial, a, width + PARTIAL_EXTRA, 4);
    fill(trial, b, width + PARTIAL_EXTRA, 4);
    a[width + PARTIAL_SUM] = 2;
    b[width + PARTIAL_SUM] = 3;
    trial->kernels->merge(total, a, width, 1);
    trial->kernels->merge(total, b, width, 1);

    double a_weight = exp2((double)a[width + PARTIAL_MAXIMUM]);
    double b_weight = exp2((double)b[width + PARTIAL_MAXIMUM]);
    for (int i = 0; i < width; i++)
        expect(trial, "merge", total[i] / total[width + PARTIAL_SUM],
               (a[i] * a_weight + b[i] * b_weight) / (2 * a_weight + 3 * b_weight), 2e-6);
}

static float value_at(const void *values, enum dtype dtype, int index)
{
    if (dtype == DTYPE_F32)
        return ((const float *)values)[index];
    uint16_t bits;
    memcpy(&bits, (const char *)values + index * sizeof bits, sizeof bits);
    return dtype == DTYPE_BF16 ? float_from_bf16(bits) : float_from_f16(bits);
}

static void set_value(void *values, enum dtype dtype, int index, float value)
{
    const uint16_t bits = dtype == DTYPE_BF16 ? float_to_bf16(value) : float_to_f16(value);
    memcpy((char *)values + index * dtype_size(dtype),
           dtype == DTYPE_F32 ? (const void *)&value : &bits, dtype_size(dtype));
}

static float dot_in_lanes(const float *x, const void *weights, enum dtype dtype, int inputs)
{
    float lanes[CELL] = {0};
    for (int i = 0; i < ROUND_UP(inputs, CELL); i++)
        lanes[i % CELL] = fmaf(i < inputs ? x[i] : 0, value_at(weights, dtype, i), lanes[i % CELL]);
    for (int half = CELL / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    }
    return lanes[0];
}

/* The rows are gathered in reverse, and what follows their inputs is NaN. */
static void check_shrink(struct trial *trial, enum dtype dtype, int inputs, int rows, int count)
{
    float x[MAX_SHRINK_ROWS][MAX_INPUTS];
    float out[MAX_SHRINK_ROWS][MAX_RANK + 1];
    float storage[MAX_RANK * MAX_INPUTS] = {0};
    const size_t row_bytes = ROUND_UP(inputs, CELL) * dtype_size(dtype);
    for (int j = 0; j < count; j++) {
        fill(trial, x[0], inputs, 1);
        for (int i = 0; i < inputs; i++)
            set_value((char *)storage + j * row_bytes, dtype, i, x[0][i]);
    }

    struct shrinking shrinking = {dtype, (const char *)storage, count, inputs, 0.3f, rows};
    for (int row = 0; row < rows; row++) {
        fill(trial, x[row], inputs, 3);
        for (int i = inputs; i < MAX_INPUTS; i++)
            x[row][i] = NAN;
        out[row][count] = GUARD;
        shrinking.x[rows - 1 - row] = x[row];
        shrinking.out[rows - 1 - row] = out[row];
    }
    trial->kernels->shrink(&shrinking);
    for (int row = 0; row < rows; row++) {
        for (int j = 0; j < count; j++)
            expect(trial, "shrink", out[row][j],
                   dot_in_lanes(x[row], (char *)storage + j * row_bytes, dtype, inputs) * 0.3f, 0);
        expect(trial, "shrink's guard", out[row][count], GUARD, 0);
    }
}

static float finished(const struct term *term, int cell, int column, float sum)
{
    if (cell >= term->cells)
        return sum;
    float sums[2] = {0};
    for (int i = 0; i < term->rank; i++) {
        const char *up = term->up + cell * term_cell_bytes(term);
        sums[i % 2] = fmaf(term->thin[i], cell_get(up, term->dtype, i, column), sums[i % 2]);
    }
    sum = term->rank > 0 ? sum + (sums[0] + sums[1]) : sum;
    sum = term->gain ? sum * term->gain[cell * CELL + column] : sum;
    return term->bias ? sum + term->bias[cell * CELL + column] : sum;
}

/* Runs of random lengths, types and ranks share one call, which may end within the last. */
static void check_expand(struct trial *trial)
{
    enum {
        CELLS = 3,
        TERMS = MAX_TILE_ROWS
    };
    float up[TERMS][CELLS * MAX_RANK * CELL];
    float vectors[TERMS][2][CELLS * CELL];
    float thin[TERMS][MAX_RANK];
    struct term terms[TERMS];
    for (int row = 0; row < TERMS; row++) {
        struct term *term = &terms[row];
        if (row > 0 && term[-1].run > 1) {
            *term = term[-1];
            term->run--;
        } else {
            *term = (struct term){.up = (const char *)up[row]};
            term->gain = random_below(&trial->random, 2) ? vectors[row][0] : NULL;
            term->bias = random_below(&trial->random, 2) ? vectors[row][1] : NULL;
            term->dtype = random_below(&trial->random, DTYPE_OTHER);
            term->rank = 2 * random_below(&trial->random, MAX_RANK / 2 + 1);
            term->cells = random_below(&trial->random, CELLS + 1);
            term->run = 1 + random_below(&trial->random, 9);
        }
        term->thin = thin[row];
        fill(trial, thin[row], MAX_RANK, 2);
        fill(trial, up[row], COUNT_OF(up[row]), 1);
        for (int i = 0; i < (int)COUNT_OF(up[row]); i++)
            set_value(up[row], term->dtype, i, up[row][i]);
        for (int i = 0; i < 2; i++)
            fill(trial, vectors[row][i], CELLS * CELL, 2);
    }

    const int rows = 1 + random_below(&trial->random, TERMS);
    const int cell = random_below(&trial->random, CELLS);
    float before[TERMS * OUT_STRIDE];
    float out[TERMS * OUT_STRIDE];
    fill(trial, before, COUNT_OF(before), 3);
    trial->kernels->expand(terms, rows, cell, memcpy(out, before, sizeof out), OUT_STRIDE);
    for (int i = 0; i < (int)COUNT_OF(out); i++) {
        const bool inside = i / OUT_STRIDE < rows && i % OUT_STRIDE < CELL;
        expect(trial, "expand", out[i],
               inside ? finished(&terms[i / OUT_STRIDE], cell, i % OUT_STRIDE, before[i])
                      : before[i],
               0);
    }
}

static struct trial check(const struct kernels *kernels)
{
    struct trial trial = {kernels->name, {1}, .kernels = kernels};
    check_fp8(&trial);
    check_lean(&trial);
    check_weigh(&trial);
    const struct format formats[] = {
        {DTYPE_F32}, {DTYPE_F16}, {DTYPE_BF16}, {DTYPE_BF16, .round = true}};
    const int inputs[] = {1, 2, 16, 17, 47, MAX_INPUTS};
    for (size_t format = 0; format < COUNT_OF(formats); format++) {
        for (size_t i = 0; i < COUNT_OF(inputs); i++)
            check_product(&trial, formats[format], inputs[i]);
    }

    for (int i = 0; i < 300; i++) {
        check_shrink(&trial, i % DTYPE_OTHER, inputs[i / 3 % COUNT_OF(inputs)],
                     1 + i % MAX_SHRINK_ROWS, 1 + i % (MAX_RANK - 1));
        check_expand(&trial);
        check_fill_cell(&trial, i % 2 ? DTYPE_F32 : DTYPE_BF16, i % 4 < 2);
    }

    for (int size = 1; size <= MAX_COUNT / 2; size++) {
        check_normalize(&trial, size, size % 3 == 0);
        check_add_and_rotate(&trial, size);
        check_clamp(&trial, size);
    }
    for (int count = CELL; count <= MAX_COUNT; count += CELL) {
        for (int scale = 1; scale <= 1000; scale *= 10) {
            check_activations(&trial, count, (float)scale);
            check_scale_and_cap(&trial, count, (float)scale);
            check_softmax(&trial, count, (float)scale);
            check_tilt(&trial, count, 7 - scale * scale * CELL);
            check_merge(&trial, count);
        }
    }
    return trial;
}

static bool report(const struct kernels *kernels, uint64_t wanted)
{
    struct trial trial = check(kernels);
    printf("%s %016llx\n", kernels->name, (unsigned long long)trial.digest);
    return trial.failures == 0 && trial.digest == wanted;
}

static bool report_integers(const struct integer_kernels *integers, uint64_t *wanted)
{
    struct trial trial = {integers->name, {1}, .integers = integers};
    check_integers(&trial);
    printf("integers:%s %016llx\n", integers->name, (unsigned long long)trial.digest);
    *wanted = *wanted ? *wanted : trial.digest;
    return trial.failures == 0 && trial.digest == *wanted;
}

int main(int argc, char **argv)
{
    struct tiers tiers = tiers_available();
    if (argc > 1) {
        for (int i = 0; i < tiers.count; i++)
            puts(tiers.items[i]->name);
        return 0;
    }

    denormals_flush();
    uint64_t wanted = check(tiers.items[0]).digest;
    uint64_t of_integers = 0;
    bool ok = true;
    for (int i = 0; i < tiers.count; i++) {
        ok &= report(tiers.items[i], wanted);
        ok &= report_integers(tiers.plain_integers[i], &of_integers);
        if (tiers.integers[i] != tiers.plain_integers[i])
            ok &= report_integers(tiers.integers[i], &of_integers);
    }
#ifdef WITH_EMULATED_TIERS
    extern const struct kernels kernels_emulated_avx2, kernels_emulated_avx512,
        kernels_emulated_avx512_bf16, kernels_emulated_neon;
    ok &= report(&kernels_emulated_avx2, wanted);
    ok &= report(&kernels_emulated_avx512, wanted);
    ok &= report(&kernels_emulated_avx512_bf16, wanted);
    ok &= report(&kernels_emulated_neon, wanted);

    extern const struct integer_kernels integers_emulated_avx2, integers_emulated_avx512_vnni;
    ok &= report_integers(&integers_emulated_avx2, &of_integers);
    ok &= report_integers(&integers_emulated_avx512_vnni, &of_integers);
#endif
    return !ok;
}
