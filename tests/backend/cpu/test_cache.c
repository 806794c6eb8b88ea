/* The cache's type, and tiles as they leave and enter it. */
#include "backend/cpu/cache.h"

#include "unit.h"

enum {
    HEAD_SIZE = 2 * CELL,
    TOKENS = 5,
};

static const struct backend types[] = {
    {.cache_dtype = DTYPE_F32},
    {.cache_dtype = DTYPE_F16},
    {.cache_dtype = DTYPE_BF16},
    {.cache_dtype = DTYPE_BF16, .cache_is_fp8 = true},
};

/* With one block of two heads. Free the cache's memory. */
static struct cpu make_cpu(struct backend type, const struct plan *plan, int block_size)
{
    struct cpu cpu = {type};
    cpu.base.plan = plan;
    cpu.caches[0] = cache_layout(&cpu.base, 0, block_size);
    cpu.caches[0].memory.start = memory_alloc(1, cpu.caches[0].block_bytes);
    return cpu;
}

static bool is_set(const char *tile, struct format format, int dimension, int input, int column)
{
    const char *cell = tile + dimension / CELL * format_cell_bytes(format);
    return format.coding == CODING_FP8 ? cell[input * CELL + column] != 0
                                       : cell_get(cell, format.dtype, input, column) != 0;
}

static void check_slots(const struct cpu *cpu, const char *tile, bool of_values)
{
    const struct format format = cache_format(&cpu->base);
    const float *scales = (const float *)(tile + cpu->caches[0].scales_at);
    for (int token = 0; token < CELL; token++) {
        for (int i = 0; i < HEAD_SIZE; i++)
            assert_int_equal(of_values ? is_set(tile, format, i, token, i % CELL)
                                       : is_set(tile, format, i, i % CELL, token),
                             token < TOKENS);
        if (format.coding == CODING_FP8)
            assert_int_equal(scales[token] != 0, token < TOKENS);
    }
}

TEST(slots_past_the_last_token_give_away_no_earlier_request)
{
    for (size_t i = 0; i < 2 * COUNT_OF(types); i++) {
        const struct plan plan = {.cache_groups = {{0, HEAD_SIZE, 2, .is_latent = i % 2}}};
        const struct cpu cpu = make_cpu(types[i / 2], &plan, CELL);
        memset(cpu.caches[0].memory.start, 0x3c, cpu.caches[0].block_bytes);

        char *tile = memory_alloc(1, cache_tile_bytes(&cpu.base, 0));
        cache_read_tiles(&cpu.base, &(struct cache_tile){.tokens = TOKENS}, 1, tile);
        for (int half = 0; half < (plan.cache_groups[0].is_latent ? 1 : 2); half++)
            check_slots(&cpu, tile + half * cpu.caches[0].tile_bytes, half == 1);
        free(tile);
        free(cpu.caches[0].memory.start);
    }
}

TEST(the_tiles_of_a_block_fill_it_and_come_back_whole)
{
    const int tiles = 3;
    for (size_t i = 0; i < 2 * COUNT_OF(types); i++) {
        const struct plan plan = {.cache_groups = {{0, HEAD_SIZE, 2, .is_latent = i % 2}}};
        const struct cpu cpu = make_cpu(types[i / 2], &plan, tiles * CELL);
        const size_t size = cache_tile_bytes(&cpu.base, 0), all = size * 2 * tiles;
        assert_int_equal(cpu.caches[0].block_bytes, all);

        char *written = memory_alloc(2, all), *read = written + all;
        for (size_t j = 0; j < all; j++)
            written[j] = (char)(j % 251);
        for (int j = 0; j < 2 * tiles; j++)
            cache_write_tiles(&cpu.base, &(struct cache_tile){0, 0, j / tiles, j % tiles, CELL}, 1,
                              written + j * size);
        for (int j = 0; j < 2 * tiles; j++)
            cache_read_tiles(&cpu.base, &(struct cache_tile){0, 0, j / tiles, j % tiles, CELL}, 1,
                             read + j * size);
        assert_memory_equal(read, written, all);
        free(written);
        free(cpu.caches[0].memory.start);
    }
}

TEST(a_latent_is_kept_once)
{
    const struct plan plan = {.cache_groups = {{0, 576, 1, .is_latent = true}}};
    struct backend backend = {.plan = &plan, .cache_dtype = DTYPE_BF16};
    assert_int_equal(cache_tile_bytes(&backend, 0), CELL * 576 * 2);
    backend.cache_is_fp8 = true;
    assert_int_equal(cache_tile_bytes(&backend, 0), CELL * (576 + sizeof(float)));
}

TEST(a_model_that_is_quantized_while_loading_keeps_its_cache_type)
{
    const struct {
        enum coding coding;
        enum dtype requested, chosen;
    } cases[] = {
        {CODING_NONE, DTYPE_OTHER, DTYPE_BF16},
        {CODING_INT8, DTYPE_OTHER, DTYPE_BF16},
        {CODING_INT8, DTYPE_F16, DTYPE_F16},
        {CODING_INT8, DTYPE_F32, DTYPE_F32},
    };
    const struct tensor matrix = {.dtype = DTYPE_BF16};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct op linear = {OP_LINEAR, .weights = {{&matrix, .coding = cases[i].coding}},
                            .weight_count = 1};
        const struct plan plan = {.ops = {.items = &linear, .count = 1}};
        struct backend backend = {.plan = &plan};
        backend_choose_cache_type(&backend, &(struct backend_options){cases[i].requested});
        assert_int_equal(backend.cache_dtype, cases[i].chosen);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slots_past_the_last_token_give_away_no_earlier_request),
        cmocka_unit_test(the_tiles_of_a_block_fill_it_and_come_back_whole),
        cmocka_unit_test(a_latent_is_kept_once),
        cmocka_unit_test(a_model_that_is_quantized_while_loading_keeps_its_cache_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
