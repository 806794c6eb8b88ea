/* Causal attention over every type of cache, with and without latents, on a back end that has
 * nothing else. */
#include <math.h>

#include "backend/cpu/cache.h"
#include "backend/cpu/kernels/tiers.h"

#include "unit.h"

enum {
    TOKENS = 290, /* more than a span */
    HEADS = 7,
    SIZE = 53,
    LATENT = 37,
    QUERIES = 1,
    KEYS,
    VALUES,
    OUT,
};

/* A zero picks the default. */
struct setting {
    enum dtype dtype;
    bool fp8;
    struct attention attention;

    /* These must change no bit. */
    const struct kernels *kernels;
    int threads, block_size, chunk;
    bool is_stale; /* the cache has held a sequence of infinities */
};

struct sequence {
    float queries[TOKENS][HEADS][SIZE], keys[TOKENS][SIZE], values[TOKENS][SIZE];
};

struct answer {
    float rows[TOKENS][HEADS][LATENT];
};

static const float slopes[HEADS] = {0.5f, 0.25f, 0.1f, 0.05f, 0.02f, 0.01f, 0.001f};

static const struct setting types[] = {
    {DTYPE_F32},
    {DTYPE_F16},
    {DTYPE_BF16},
    {DTYPE_BF16, .fp8 = true},
    {DTYPE_F32, .fp8 = true, .attention.cache_scales = {0.003f, 0.003f}}, /* these saturate */
};

static float draw(uint32_t *seed)
{
    *seed = *seed * 1664525 + 1013904223;
    return (float)(*seed >> 8) * 0x1p-23f - 1;
}

/* The tokens differ in size, and so in scale. */
static struct sequence *make_sequence(bool values_are_keys)
{
    struct sequence *sequence = memory_alloc(1, sizeof *sequence);
    uint32_t seed = 1;
    for (int token = 0; token < TOKENS; token++) {
        const float key_size = 1.1f + draw(&seed), value_size = 1.1f + draw(&seed);
        for (int i = 0; i < SIZE; i++) {
            for (int head = 0; head < HEADS; head++)
                sequence->queries[token][head][i] = 3 * draw(&seed);
            const float key = sequence->keys[token][i] = key_size * draw(&seed);
            sequence->values[token][i] = values_are_keys ? key : value_size * draw(&seed);
        }
    }
    return sequence;
}

static void run_chunk(struct cpu *cpu, const struct op *op, const struct sequence *sequence,
                      struct columns tokens, struct answer *answer)
{
    struct step *step = step_create(&cpu->limits);
    step->token_count = tokens.count;
    step->chunk_count = 1;
    step_chunks(step)[0] = (struct step_chunk){.token_count = tokens.count, .past = tokens.first};
    for (int i = 0; i < cpu->limits.blocks[0]; i++)
        step_blocks(step)[i] = cpu->limits.blocks[0] - 1 - i;
    cpu->step = step;

    for (int row = 0; row < tokens.count; row++) {
        const int token = tokens.first + row;
        memcpy(row_at(cpu_rows(cpu, QUERIES), row), sequence->queries[token],
               sizeof sequence->queries[token]);
        memcpy(row_at(cpu_rows(cpu, KEYS), row), sequence->keys[token], SIZE * sizeof(float));
        memcpy(row_at(cpu_rows(cpu, VALUES), row), sequence->values[token], SIZE * sizeof(float));
    }
    attention_op(&cpu->base, op);

    const struct rows out = cpu_rows(cpu, OUT);
    for (int i = 0; i < tokens.count * HEADS; i++)
        memcpy(answer->rows[tokens.first + i / HEADS][i % HEADS],
               row_at(out, i / HEADS) + i % HEADS * (out.width / HEADS), LATENT * sizeof(float));
    free(step);
}

static void run_sequence(struct cpu *cpu, const struct setting *setting,
                         const struct sequence *sequence, struct answer *answer)
{
    struct op op = {OP_ATTENTION, .inputs = {QUERIES, KEYS}, .outputs = {OUT},
                    .attention = setting->attention};
    op.inputs[2] = op.attention.latent ? NO_VALUE : VALUES;
    op.attention.scale = 0.125f;
    if (setting->is_stale) {
        struct sequence *stale = make_sequence(false);
        for (int token = 0; token < TOKENS; token++)
            stale->keys[token][token % SIZE] = stale->values[token][token % SIZE] = INFINITY;
        run_chunk(cpu, &op, stale, (struct columns){0, TOKENS}, answer);
        free(stale);
    }
    const int chunk = setting->chunk ? setting->chunk : TOKENS;
    for (int past = 0; past < TOKENS; past += chunk)
        run_chunk(cpu, &op, sequence, (struct columns){past, MIN_OF(chunk, TOKENS - past)}, answer);
}

/* Gives the first LATENT dimensions of each head. */
static struct answer *attend(const struct setting *setting, const struct sequence *sequence)
{
    const bool is_latent = setting->attention.latent > 0;
    struct plan plan = {.cache_groups = {{0, SIZE, 1, is_latent}}, .cache_group_count = 1};
    struct plan_value values[OUT + 1] = {0};
    for (int i = QUERIES; i <= OUT; i++) {
        const struct axis axis = {AXIS_HEADS, i == KEYS || i == VALUES ? 1 : HEADS,
                                  i == OUT && is_latent ? LATENT : SIZE};
        const int width = axis.count * axis.size;
        values[i] = (struct plan_value){axis, ROWS_TOKENS, width, ROUND_UP(width, ROW_ALIGNMENT),
                                        plan.floats_per_token};
        plan.floats_per_token += values[i].stride;
    }
    plan.values.items = values;

    const struct tiers tiers = tiers_available();
    const int block_size = setting->block_size ? setting->block_size : 2 * CELL;
    struct cpu cpu = {
        {.plan = &plan, .cache_dtype = setting->dtype, .cache_is_fp8 = setting->fp8},
        .kernels = setting->kernels ? setting->kernels : tiers.items[tiers.count - 1],
        .pool = pool_create(MAX_OF(setting->threads, 1), &(struct error){0}),
        .limits = {TOKENS, 1, .sequence_length = TOKENS, .block_size = block_size,
                   .cache_groups = 1, .blocks = {DIVIDE_UP(TOKENS, block_size)}},
        .values = memory_alloc(TOKENS * plan.floats_per_token, sizeof(float)),
    };
    struct region scratch = {0};
    attention_lay_out(&cpu, &scratch);
    scratch.start = memory_alloc(1, scratch.size);
    attention_lay_out(&cpu, &(struct region){scratch.start});
    cpu.caches[0] = cache_layout(&cpu.base, 0, block_size);
    cpu.caches[0].memory.start = memory_alloc(cpu.limits.blocks[0], cpu.caches[0].block_bytes);

    struct answer *answer = memory_alloc(1, sizeof *answer);
    run_sequence(&cpu, setting, sequence, answer);
    free(cpu.caches[0].memory.start);
    free(scratch.start);
    free(cpu.values);
    pool_free(cpu.pool);
    return answer;
}

static void expect_bits(const struct setting *setting, const struct sequence *sequence,
                        const struct answer *expected)
{
    struct answer *answer = attend(setting, sequence);
    assert_memory_equal(answer, expected, sizeof *answer);
    free(answer);
}

static void add_options(struct attention *attention)
{
    attention->window = 41;
    attention->cap = 2;
    attention->slopes = slopes;
}

TEST(a_latent_gives_the_bits_of_a_key_that_is_its_own_value)
{
    struct sequence *sequence = make_sequence(true);
    for (size_t i = 0; i < 2 * COUNT_OF(types); i++) {
        struct setting setting = types[i / 2];
        if (i % 2)
            add_options(&setting.attention);
        struct answer *expected = attend(&setting, sequence);
        setting.attention.latent = LATENT;
        expect_bits(&setting, sequence, expected);
        free(expected);
    }
    free(sequence);
}

TEST(no_bit_depends_on_chunks_blocks_threads_or_what_the_cache_held)
{
    struct sequence *sequence = make_sequence(false);
    for (size_t i = 0; i < 2 * COUNT_OF(types); i++) {
        struct setting setting = types[i / 2];
        setting.attention.latent = i % 2 ? LATENT : 0;
        struct answer *expected = attend(&setting, sequence);
        setting.is_stale = true;
        setting.chunk = 1;
        setting.block_size = CELL;
        expect_bits(&setting, sequence, expected);
        setting.chunk = 13;
        setting.block_size = 3 * CELL;
        setting.threads = 5;
        expect_bits(&setting, sequence, expected);
        free(expected);
    }
    free(sequence);
}

TEST(every_tier_gives_the_same_bits)
{
    struct sequence *sequence = make_sequence(false);
    const struct tiers tiers = tiers_available();
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        struct setting setting = types[i];
        setting.attention.latent = LATENT;
        add_options(&setting.attention);
        struct answer *expected = attend(&setting, sequence);
        for (int tier = 0; tier + 1 < tiers.count; tier++) {
            setting.kernels = tiers.items[tier];
            expect_bits(&setting, sequence, expected);
        }
        free(expected);
    }
    free(sequence);
}

TEST(a_token_that_is_not_finite_spoils_just_those_that_see_it)
{
    const int spoiled = 37, window = 41;
    for (size_t i = 0; i < 4 * COUNT_OF(types); i++) {
        struct setting setting = types[i / 4];
        setting.attention.window = window;
        setting.attention.latent = i % 2 ? LATENT : 0;
        struct sequence *sequence = make_sequence(false);
        struct answer *sound = attend(&setting, sequence);
        if (i % 4 == 0)
            sequence->values[spoiled][SIZE - 1] = -INFINITY;
        else
            sequence->keys[spoiled][5] = i % 4 == 1 ? INFINITY : NAN;

        struct answer *answer = attend(&setting, sequence);
        for (int token = 0; token < TOKENS; token++) {
            if (token >= spoiled && token < spoiled + window)
                assert_true(isnan(answer->rows[token][HEADS - 1][LATENT - 1]));
            else
                assert_memory_equal(answer->rows[token], sound->rows[token], sizeof *sound->rows);
        }
        free(answer);
        free(sound);
        free(sequence);
    }
}

static void pass_through_fp8(float x[SIZE], float scale)
{
    if (scale == 0) {
        for (int i = 0; i < SIZE; i++)
            scale = fmaxf(scale, fabsf(x[i]) / FP8_LARGEST);
    }
    for (int i = 0; scale > 0 && i < SIZE; i++)
        x[i] = float_from_fp8(float_to_fp8(x[i] / scale)) * scale;
}

TEST(an_fp8_cache_acts_as_a_float32_one_of_the_rounded_numbers)
{
    const struct cache_scales scales[] = {{0}, {0.003f, 0.002f}, {20, 0}, {0, 50}};
    for (size_t i = 0; i < 2 * COUNT_OF(scales); i++) {
        struct setting setting = {DTYPE_F32, .fp8 = true, .attention.cache_scales = scales[i / 2]};
        if (i % 2)
            add_options(&setting.attention);
        struct sequence *sequence = make_sequence(false);
        memset(sequence->keys[3], 0, sizeof sequence->keys[3]);
        memset(sequence->values[4], 0, sizeof sequence->values[4]);
        struct answer *answer = attend(&setting, sequence);

        for (int token = 0; token < TOKENS; token++) {
            pass_through_fp8(sequence->keys[token], scales[i / 2].keys);
            pass_through_fp8(sequence->values[token], scales[i / 2].values);
        }
        setting.fp8 = false;
        struct answer *expected = attend(&setting, sequence);
        for (size_t j = 0; j < sizeof *answer / sizeof(float); j++)
            assert_true(fabsf(((float *)answer)[j] - ((float *)expected)[j]) < 1e-5f);
        free(expected);
        free(answer);
        free(sequence);
    }
}

/* With a window of one token, the answer is that token's value. */
TEST(the_cache_rounds_as_float_to_fp8_does)
{
    struct sequence *sequence = make_sequence(false);
    for (int code = 0; code < 256; code++) {
        const float low = float_from_fp8(code);
        const float tie = code % 128 == 127 ? low * 1e35f : (low + float_from_fp8(code + 1)) / 2;
        const float cases[] = {low, nextafterf(tie, 0), tie, nextafterf(tie, 2 * tie),
                               low * 1e-30f};
        for (int i = 0; i < LATENT; i++)
            sequence->values[code][i] = cases[i % COUNT_OF(cases)];
    }

    const struct setting setting = {.fp8 = true,
                                    .attention = {.window = 1, .cache_scales = {1, 1}}};
    struct answer *answer = attend(&setting, sequence);
    for (int token = 0; token < TOKENS; token++) {
        for (int i = 0; i < LATENT; i++)
            assert_true(answer->rows[token][0][i] ==
                        float_from_fp8(float_to_fp8(sequence->values[token][i])));
    }
    free(answer);
    free(sequence);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_latent_gives_the_bits_of_a_key_that_is_its_own_value),
        cmocka_unit_test(no_bit_depends_on_chunks_blocks_threads_or_what_the_cache_held),
        cmocka_unit_test(every_tier_gives_the_same_bits),
        cmocka_unit_test(a_token_that_is_not_finite_spoils_just_those_that_see_it),
        cmocka_unit_test(an_fp8_cache_acts_as_a_float32_one_of_the_rounded_numbers),
        cmocka_unit_test(the_cache_rounds_as_float_to_fp8_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
