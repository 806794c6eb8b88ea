/* Attention on the GPU is as its definition reads, has the same bits however its work is cut, and
 * shares tiles with the CPU. A real GPU gets longer sequences than the emulator does. */
#include <math.h>

#include "attention_reference.h"
#include "backend/cpu/cache.h"
#include "backend/cpu/select.h"
#include "unit.h"

enum {
    SEQUENCES = 3, /* of which the last is ours */
    MOST_TILES = 128,
    OURS = SEQUENCES - 1,
    NEIGHBOURS = 2 * OURS, /* the most tokens that the others have in a step */
};

/* None of this may change a bit. A zero picks the default. */
struct way {
    const int *chunks; /* their lengths, over and over, ending with 0; by default one has all */
    int block_size;
    bool has_neighbours;
    bool is_stale; /* the cache has held huge numbers, and some that are not finite */
    struct backend_options options;
};

static const float slopes[] = {1, 0.5f, 0.25f, 0.1f, 0.05f, 0.02f, 0.01f, 0.001f};

static int bucket_of(int distance)
{
    return MIN_OF(MAX_OF(distance, -5), 10) + 5;
}

static const struct tensor biases = {
    .descriptor = -1, .dtype = DTYPE_F32, .rank = 2, .shape = {16, 3}};

#define ALL_OPTIONS .window = 141, .cap = 2, .slopes = slopes, .first_head = 1
#define WITH_BIASES .bidirectional = true, .bias = {&biases, bucket_of}, .first_head = 1

/* Between them they reach every kernel. */
static const struct rig_model causal_models[] = {
    {DTYPE_BF16, false, 8, 2, 128, .turned = 128},
    {DTYPE_BF16, false, 3, 1, 50, {ALL_OPTIONS}, .turned = 20, .interleaved = true},
    {DTYPE_BF16, false, 1, 1, 256, {.window = 200}},
    {DTYPE_BF16, false, 2, 1, 576, {.latent = 512}},
    {DTYPE_F16, false, 18, 1, 12, .turned = 12},
    {DTYPE_F16, false, 2, 2, 80, {.window = 7}, .turned = 32},
    {DTYPE_F16, false, 2, 1, 160, {ALL_OPTIONS}, .turned = 160},
    {DTYPE_F16, false, 1, 1, 301, {.latent = 261, .window = 70}},
    {DTYPE_F16, false, 3, 1, 53, {.latent = 37}},
    {DTYPE_F16, false, 1, 1, 272},
    {DTYPE_BF16, true, 2, 1, 40, {.latent = 24, ALL_OPTIONS}},
    {DTYPE_F16, true, 2, 1, 96, {.cache_scales = {0.003f, 0.5f}}, .turned = 96},
    {DTYPE_BF16, true, 1, 1, 192},
    {DTYPE_BF16, true, 1, 1, 576, {.latent = 512}},
    {DTYPE_F32, false, 6, 2, 24, {ALL_OPTIONS}, .turned = 24},
    {DTYPE_F32, false, 2, 1, 141, {.latent = 77}},
    {DTYPE_F32, true, 2, 1, 50, {.window = 41}},
};

static const struct rig_model bidirectional_models[] = {
    {DTYPE_F16, false, 2, 2, 64, {WITH_BIASES}},
    {DTYPE_BF16, false, 2, 2, 80, {.bidirectional = true, .in_windows = true}, .turned = 80},
    {DTYPE_F32, false, 2, 2, 12, {WITH_BIASES}},
    {DTYPE_F32, false, 1, 1, 40, {.bidirectional = true, .in_windows = true}},
};

static struct gpu *gpu;
static int tokens; /* of a sequence: more than the longest span */

static size_t answer_bytes(const struct sequence *sequence, int count)
{
    return sizeof(float) * count * sequence->widths[RIG_OUT];
}

static struct rig *rig_for(const struct rig_model *model, const struct way *way, int length)
{
    const struct step_limits limits = {length + NEIGHBOURS, SEQUENCES, .sequence_length = length,
                                       .block_size = way->block_size ? way->block_size : 16};
    return rig_create(gpu, model, limits, way->options);
}

/* Every chunk takes its inputs from `sequence`. The last one's results go to `answer`. */
static void run_step(struct rig *rig, const struct sequence *sequence,
                     const struct rig_chunk *chunks, int count, float *answer)
{
    rig_set_step(rig, chunks, count);
    for (int i = 0, row = 0; i < count; i++) {
        for (int j = 0; j < chunks[i].count; j++)
            step_tokens(rig->step)[row++].window = sequence->windows[chunks[i].past + j];
    }
    rig_begin(rig);
    struct columns rows = {0};
    for (int i = 0; i < count; i++) {
        rows = step_chunk_rows(&step_chunks(rig->step)[i], ROWS_TOKENS);
        for (int value = RIG_ANGLES; value < RIG_OUT; value++)
            rig_write(rig, value, rows, sequence_row(sequence, value, chunks[i].past));
    }
    rig_run(rig);
    rig_read(rig, RIG_OUT, rows,
             answer + (size_t)chunks[count - 1].past * sequence->widths[RIG_OUT]);
}

/* The bytes of a tile make NaN, or numbers near the largest, in every type. */
static void poison(struct rig *rig)
{
    const struct step_limits *limits = &rig->cuda.limits;
    const int tiles = limits->block_size / TILE_TOKENS;
    const size_t bytes = cuda_cache_tile_bytes(&rig->cuda.base, 0);
    char *poisoned = memory_alloc(bytes, 1);
    for (int i = 0; i < limits->blocks[0] * tiles; i++) {
        memset(poisoned, 0xff, bytes);
        memset(poisoned, 0x7b, i % 2 ? bytes / 4 : 0);
        for (int head = 0; head < rig->plan.cache_groups[0].heads; head++)
            cuda_cache_write_tiles(&rig->cuda.base,
                                   &(struct cache_tile){0, i / tiles, head, i % tiles, TILE_TOKENS},
                                   1, poisoned);
    }
    free(poisoned);
}

/* The neighbours decode while we do, and otherwise have two tokens each. */
static void run_chunks(struct rig *rig, const struct way *way, const struct sequence *sequence,
                       int past, float *answer)
{
    const int *next = way->chunks;
    for (int others_past = 0; past < sequence->tokens;) {
        const int count = MIN_OF(next ? *next : INT32_MAX, sequence->tokens - past);
        next = next && next[1] ? next + 1 : way->chunks;

        struct rig_chunk chunks[SEQUENCES];
        int chunk_count = 0;
        for (int slot = 0; way->has_neighbours && slot < OURS; slot++)
            chunks[chunk_count++] = (struct rig_chunk){slot, others_past, MIN_OF(count, 2)};
        chunks[chunk_count++] = (struct rig_chunk){OURS, past, count};
        run_step(rig, sequence, chunks, chunk_count, answer);
        past += count;
        others_past += MIN_OF(count, 2);
    }
}

static float *attend(const struct rig_model *model, const struct way *way,
                     const struct sequence *sequence)
{
    float *answer = memory_alloc(1, answer_bytes(sequence, sequence->tokens));
    struct rig *rig = rig_for(model, way, sequence->tokens);
    if (way->is_stale)
        poison(rig);
    run_chunks(rig, way, sequence, 0, answer);
    rig_free(rig);
    return answer;
}

static void expect_bits(const struct rig_model *model, const struct way *way,
                        const struct sequence *sequence, const float *expected)
{
    float *answer = attend(model, way, sequence);
    for (int token = 0; token < sequence->tokens; token++) {
        const size_t at = (size_t)token * sequence->widths[RIG_OUT];
        if (memcmp((const char *)(answer + at), (const char *)(expected + at),
                   answer_bytes(sequence, 1)) != 0)
            fail_msg("with heads of %d, token %d has other bits", model->size, token);
    }
    free(answer);
}

/* The tensor cores round each weight, by half a unit at most, and no value is larger than 2. */
static void expect_close(const struct rig_model *model, struct sequence *sequence,
                         const float *answer)
{
    const double bound = model->dtype == DTYPE_F32                  ? 1e-5
                         : model->dtype == DTYPE_F16 && !model->fp8 ? 0x1p-10
                                                                    : 0x1p-7;
    const double error =
        sequence_largest_error(sequence, model, answer, 1 + sequence->tokens / 100 * 2);
    if (error > bound)
        fail_msg("with heads of %d, the error is %g, and not within %g", model->size, error, bound);
}

/* Single tokens fall on both sides of the ends of tiles and spans. */
static const int mixed_chunks[] = {1, 1, 5, 56, 1, 1, 62, 1, 1, 13, 113, 1, 1, 3, 0};

TEST(causal_attention_is_right_and_has_the_same_bits_in_any_chunks_batch_and_blocks)
{
    for (size_t m = 0; m < COUNT_OF(causal_models); m++) {
        const struct rig_model *model = &causal_models[m];
        struct sequence sequence = sequence_draw(model, tokens, 1);
        float *whole = attend(
            model, &(struct way){.options = {.is_eager = true, .keeps_values = true}}, &sequence);
        const struct way way = {mixed_chunks, 48, .has_neighbours = true, .is_stale = true};
        expect_bits(model, &way, &sequence, whole);
        expect_close(model, &sequence, whole);
        free(whole);
        sequence_free(&sequence);
    }
}

TEST(bidirectional_attention_is_right_and_has_the_same_bits_in_a_batch)
{
    for (size_t m = 0; m < COUNT_OF(bidirectional_models); m++) {
        const struct rig_model *model = &bidirectional_models[m];
        const int lengths[] = {1, 19, tokens};
        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            struct sequence sequence = sequence_draw(model, lengths[i], 2);
            float *alone = attend(model, &(struct way){0}, &sequence);
            expect_bits(model, &(struct way){.has_neighbours = true}, &sequence, alone);
            expect_close(model, &sequence, alone);
            free(alone);
            sequence_free(&sequence);
        }
    }
}

/* It has more spans than the merge takes at once. Then so many sequences share it that there is no
 * room for a partial result of each span. */
TEST(a_long_past_has_the_same_bits_however_its_spans_are_dealt)
{
    static const int endings[] = {4200, 1, 40, 1, 0};
    const struct rig_model model = {DTYPE_BF16, false, 1, 1, 16};
    struct sequence sequence = sequence_draw(&model, 4243, 3);
    float *whole = attend(&model, &(struct way){0}, &sequence);
    expect_bits(&model, &(struct way){endings, .options.is_eager = true}, &sequence, whole);

    enum {
        CROWD = 9,
        EACH = 30
    };
    const struct step_limits limits = {sequence.tokens, CROWD, .sequence_length = sequence.tokens,
                                       .block_size = 16};
    struct rig *rig = rig_create(gpu, &model, limits, (struct backend_options){0});
    float *answer = memory_alloc(1, answer_bytes(&sequence, sequence.tokens));
    run_chunks(rig, &(struct way){0}, &sequence, 0, answer);
    struct rig_chunk crowd[CROWD];
    for (int i = 0; i < CROWD; i++)
        crowd[i] = (struct rig_chunk){OURS, sequence.tokens - EACH, EACH};
    run_step(rig, &sequence, crowd, CROWD, answer);
    assert_memory_equal(answer, whole, answer_bytes(&sequence, sequence.tokens));

    expect_close(&model, &sequence, whole);
    rig_free(rig);
    free(answer);
    free(whole);
    sequence_free(&sequence);
}

TEST(a_token_that_is_not_finite_spoils_just_those_that_see_it)
{
    const int length = 70, spoiled = 21, window = 30;
    static const int chunks[] = {20, 1, 1, 28, 1, 1, 18, 0};
    for (size_t m = 0; m < COUNT_OF(causal_models); m++) {
        struct rig_model model = causal_models[m];
        model.attention.window = window;
        struct sequence sequence = sequence_draw(&model, length, 4);
        float *sound = attend(&model, &(struct way){0}, &sequence);

        const bool is_odd = m % 2;
        const int value = is_odd || model.attention.latent ? RIG_KEYS : RIG_VALUES;
        for (int head = 0; head < model.kv_heads; head++)
            sequence_row(&sequence, value, spoiled)[head * model.size + 5] =
                is_odd ? NAN : INFINITY;
        float *answer = attend(&model, &(struct way){is_odd ? chunks : NULL}, &sequence);
        const int width = sequence.widths[RIG_OUT];
        for (int i = 0; i < length * width; i++) {
            if (i / width >= spoiled && i / width < spoiled + window)
                assert_true(isnan(answer[i]));
            else
                assert_int_equal(float_to_bits(answer[i]), float_to_bits(sound[i]));
        }
        free(answer);
        free(sound);
        sequence_free(&sequence);
    }
}

/* A tensor core aligns its products to the largest, so a weight of 0 must hide even a size. */
TEST(a_huge_value_changes_no_bit_of_the_tokens_before_it)
{
    const int length = 40, huge = 37;
    for (size_t m = 0; m < COUNT_OF(causal_models); m++) {
        const struct rig_model *model = &causal_models[m];
        struct sequence sequence = sequence_draw(model, length, 7);
        float *before = attend(model, &(struct way){0}, &sequence);
        const int value = model->attention.latent ? RIG_KEYS : RIG_VALUES;
        for (int i = 0; i < sequence.widths[value]; i++)
            sequence_row(&sequence, value, huge)[i] *= model->dtype == DTYPE_F16 ? 4e4f : 1e37f;
        float *answer = attend(model, &(struct way){0}, &sequence);
        assert_memory_equal(answer, before, answer_bytes(&sequence, huge));
        assert_memory_not_equal(answer, before, answer_bytes(&sequence, huge + 1));
        free(answer);
        free(before);
        sequence_free(&sequence);
    }
}

TEST(a_narrow_output_is_the_rounded_float32_one)
{
    static const int chunks[] = {130, 1, 2, 0};
    static const struct rig_model models[] = {
        {DTYPE_BF16, false, 4, 1, 48},
        {DTYPE_F16, false, 16, 1, 12},
        {DTYPE_F16, false, 1, 1, 192},
    };
    for (size_t m = 0; m < COUNT_OF(models); m++) {
        struct sequence sequence = sequence_draw(&models[m], 133, 5);
        float *wide = attend(&models[m], &(struct way){0}, &sequence);
        float *narrow = memory_alloc(1, answer_bytes(&sequence, sequence.tokens));
        struct rig *rig = rig_for(&models[m], &(struct way){0}, sequence.tokens);
        rig->cuda.value_types[RIG_OUT] = models[m].dtype;
        run_chunks(rig, &(struct way){chunks, .has_neighbours = true}, &sequence, 0, narrow);
        for (int i = 0; i < sequence.tokens * sequence.widths[RIG_OUT]; i++)
            assert_true(narrow[i] == (models[m].dtype == DTYPE_BF16
                                          ? float_from_bf16(float_to_bf16(wide[i]))
                                          : float_from_f16(float_to_f16(wide[i]))));
        rig_free(rig);
        free(narrow);
        free(wide);
        sequence_free(&sequence);
    }
}

/* A CPU back end whose cache holds what the rig's last step has stored. */
static struct cpu store_on_cpu(const struct rig *rig, const struct sequence *turned)
{
    const struct plan *plan = &rig->plan;
    struct cpu cpu = {
        {.plan = plan,
         .cache_dtype = rig->cuda.base.cache_dtype,
         .cache_is_fp8 = rig->cuda.base.cache_is_fp8},
        .kernels = select_kernels(&(struct error){0}),
        .pool = pool_create(1, &(struct error){0}),
        .limits = rig->cuda.limits,
        .values = memory_alloc(turned->tokens * plan->floats_per_token, sizeof(float)),
        .step = rig->step,
    };
    cpu.caches[0] = cache_layout(&cpu.base, 0, cpu.limits.block_size);
    cpu.caches[0].memory.start = memory_alloc(cpu.limits.blocks[0], cpu.caches[0].block_bytes);

    const struct op *op = &array_last(&plan->ops);
    for (int i = 1; i < MAX_OP_VALUES && op->inputs[i]; i++) {
        const struct rows rows = cpu_rows(&cpu, op->inputs[i]);
        for (int row = 0; row < rows.count; row++)
            memcpy(row_at(rows, row), sequence_row(turned, RIG_QUERIES + i, row),
                   rows.width * sizeof(float));
    }
    cache_store(&cpu, op, 0);
    pool_free(cpu.pool);
    free(cpu.values);
    return cpu;
}

/* Those of our sequence's first tokens, for each head. Returns their number. */
static size_t list_tiles(const struct rig *rig, int count, struct cache_tile *tiles)
{
    const int in_block = rig->cuda.limits.block_size / TILE_TOKENS;
    size_t listed = 0;
    for (int head = 0; head < rig->plan.cache_groups[0].heads; head++) {
        for (int i = 0; i * TILE_TOKENS < count; i++)
            tiles[listed++] =
                (struct cache_tile){0, rig_block(rig, OURS, i / in_block), head, i % in_block,
                                    MIN_OF(count - i * TILE_TOKENS, TILE_TOKENS)};
    }
    return listed;
}

/* Checks that the GPU's tiles are the CPU's, and writes the CPU's to another GPU's cache. */
static void pass_tiles(const struct rig *from, const struct cpu *cpu, struct rig *to, int count)
{
    struct cache_tile tiles[MOST_TILES];
    const size_t listed = list_tiles(from, count, tiles), bytes = cache_tile_bytes(&cpu->base, 0);
    assert_int_equal(cuda_cache_tile_bytes(&from->cuda.base, 0), bytes);
    char *ours = memory_alloc(listed, bytes), *theirs = memory_alloc(listed, bytes);
    cuda_cache_read_tiles(&from->cuda.base, tiles, listed, memset(ours, 1, listed * bytes));
    cache_read_tiles(&cpu->base, tiles, listed, theirs);
    assert_memory_equal(ours, theirs, listed * bytes);

    list_tiles(to, count, tiles);
    cuda_cache_write_tiles(&to->cuda.base, tiles, listed, theirs);
    free(theirs);
    free(ours);
}

/* The second GPU takes over before the token that is not finite leaves the window. */
static void hand_over(struct rig_model model)
{
    const int length = 46, handed = 41, spoiled = 3;
    model.attention.window = 40;
    struct sequence sequence = sequence_draw(&model, length, 6);
    struct sequence turned = sequence_draw(&model, length, 6);
    sequence_row(&sequence, RIG_KEYS, spoiled)[0] = INFINITY;
    sequence_row(&turned, RIG_KEYS, spoiled)[0] = INFINITY;
    sequence_turn(&turned, &model);

    float *expected = memory_alloc(1, answer_bytes(&sequence, length));
    float *answer = memory_alloc(1, answer_bytes(&sequence, length));
    struct rig *first = rig_for(&model, &(struct way){.block_size = 32}, length);
    struct rig *second = rig_for(&model, &(struct way){.block_size = 48}, length);
    run_chunks(first, &(struct way){0}, &sequence, 0, expected);
    struct cpu cpu = store_on_cpu(first, &turned);
    pass_tiles(first, &cpu, second, handed);
    run_chunks(second, &(struct way){0}, &sequence, handed, answer);

    const int width = sequence.widths[RIG_OUT];
    assert_true(isnan(answer[(size_t)handed * width]) && !isnan(answer[length * width - 1]));
    for (int i = handed * width; i < length * width; i++)
        assert_true(answer[i] == expected[i] || (isnan(answer[i]) && isnan(expected[i])));
    free(cpu.caches[0].memory.start);
    rig_free(second);
    rig_free(first);
    free(answer);
    free(expected);
    sequence_free(&turned);
    sequence_free(&sequence);
}

TEST(tiles_are_those_of_the_cpu_and_another_gpu_goes_on_from_them)
{
    for (size_t m = 0; m < COUNT_OF(causal_models); m++)
        hand_over(causal_models[m]);
    hand_over((struct rig_model){DTYPE_F32, false, 23, 23, 2}); /* more than move at once */
}

/* Little enough for compute-sanitizer. With one multiprocessor, a block takes several tasks. */
TEST(each_family_of_kernels_briefly)
{
    static const struct {
        struct rig_model model;
        int length;
    } trials[] = {
        {{DTYPE_BF16, false, 1, 1, 128, .turned = 128}, 262},
        {{DTYPE_F16, false, 1, 1, 50, {ALL_OPTIONS}, .turned = 20}, 70},
        {{DTYPE_BF16, false, 1, 1, 256}, 40},
        {{DTYPE_BF16, false, 1, 1, 576, {.latent = 512}}, 36},
        {{DTYPE_BF16, true, 1, 1, 40}, 70},
        {{DTYPE_F32, false, 1, 1, 12}, 20},
    };
    struct gpu_facts *facts = (struct gpu_facts *)gpu_facts(gpu);
    const int multiprocessors = facts->multiprocessors;
    facts->multiprocessors = 1;
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        const int chunks[] = {trials[i].length - 1, 1, 0};
        struct sequence sequence = sequence_draw(&trials[i].model, trials[i].length, 8);
        float *answer = attend(&trials[i].model, &(struct way){chunks}, &sequence);
        expect_close(&trials[i].model, &sequence, answer);
        free(answer);
        sequence_free(&sequence);
    }
    facts->multiprocessors = multiprocessors;
}

/* An argument is a pattern for the tests to run. */
int main(int argc, char **argv)
{
    struct error error = {0};
    gpu = gpu_open(0, &error);
    if (!gpu) {
        print_error("%s\n", error.message);
        return 1;
    }
    tokens = strstr(gpu_facts(gpu)->name, "Emulated") ? 265 : 2300;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(
            causal_attention_is_right_and_has_the_same_bits_in_any_chunks_batch_and_blocks),
        cmocka_unit_test(bidirectional_attention_is_right_and_has_the_same_bits_in_a_batch),
        cmocka_unit_test(a_long_past_has_the_same_bits_however_its_spans_are_dealt),
        cmocka_unit_test(a_token_that_is_not_finite_spoils_just_those_that_see_it),
        cmocka_unit_test(a_huge_value_changes_no_bit_of_the_tokens_before_it),
        cmocka_unit_test(a_narrow_output_is_the_rounded_float32_one),
        cmocka_unit_test(tiles_are_those_of_the_cpu_and_another_gpu_goes_on_from_them),
        cmocka_unit_test(each_family_of_kernels_briefly),
    };
    cmocka_set_test_filter(argv[1]);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    gpu_close(gpu);
    return failures;
}
