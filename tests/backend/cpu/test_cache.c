/* Tiles, as they leave the cache. */
#include "backend/cpu/cache.h"

#include "unit.h"

enum {
    HEAD_SIZE = 2 * CELL,
    TOKENS = 5,
};

TEST(slots_past_the_last_token_give_away_no_earlier_request)
{
    const struct plan plan = {.cache_groups = {{.head_size = HEAD_SIZE, .heads = 1}}};
    const enum dtype dtypes[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        struct cpu cpu = {{.plan = &plan, .cache_dtype = dtypes[i]}};
        cpu.caches[0] = cache_layout(&cpu.base, 0, CELL);
        const size_t size = cache_tile_bytes(&cpu.base, 0);
        char *memory = cpu.caches[0].memory.start = memory_alloc(2, size), *tile = memory + size;
        memset(memory, 0x3c, size);

        cache_read_tile(&cpu.base, (struct cache_tile){.tokens = TOKENS}, tile);
        for (int token = 0; token < CELL; token++) {
            for (int j = 0; j < HEAD_SIZE; j++) {
                const char *keys = tile + j / CELL * cell_bytes(dtypes[i]);
                const float key = cell_get(keys, dtypes[i], j % CELL, token);
                const float value = cell_get(keys + size / 2, dtypes[i], token, j % CELL);
                assert_true(token < TOKENS ? key != 0 && value != 0 : key == 0 && value == 0);
            }
        }
        free(memory);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slots_past_the_last_token_give_away_no_earlier_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
