/* What a port gives to a peer that asks for more than it may have. */
#include "transfer/piece.h"

#include "unit.h"

enum {
    TILE_BYTES = sizeof(struct cache_tile)
};

/* A tile's bytes say which it is. */
static void read_tiles(const struct backend *backend, const struct cache_tile *tiles, size_t count,
                       char *to)
{
    memcpy(to, tiles, count * sizeof *tiles);
}

static const struct backend_table table = {.read_tiles = read_tiles};
static const struct backend backend = {&table};

/* Head 1 is on another rank. Head 2 has a window, behind which lies the first block. */
static struct stored_head heads[] = {{true, 0, 0}, {false}, {true, 1, 0}};
static const struct store store = {&backend, 2, 2, {TILE_BYTES, TILE_BYTES}, 3, heads};
static const struct {
    struct holding holding;
    int32_t tables[2][3];
} lease = {{{0, 3}, .tokens = 70, .entries = 3}, {{7, 8, 9}, {-1, 4, 5}}};

/* Returns whether the tile came. */
static bool ask(const struct holding *holding, uint32_t count, struct tile_name name,
                struct cache_tile *tile)
{
    struct buffer question = {0};
    buffer_append(&question, STR_OF_ITEMS(&(struct piece){.count = count}, 1));
    buffer_append(&question, STR_OF_ITEMS(&name, 1));
    char *answer = memory_alloc(1, piece_limit(&store));
    const size_t size = piece_answer(&store, holding, buffer_str(&question), answer);
    const bool came = size != sizeof(struct piece);
    if (came) {
        assert_int_equal(size, question.size + TILE_BYTES);
        memcpy(tile, answer + question.size, sizeof *tile);
    }
    free(answer);
    buffer_free(&question);
    return came;
}

TEST(the_last_tile_ends_with_the_lease)
{
    struct cache_tile tile;
    assert_true(ask(&lease.holding, 1, (struct tile_name){0, 4}, &tile));
    assert_memory_equal(&tile, (&(struct cache_tile){0, 9, 0, 0, .tokens = 6}), sizeof tile);
    assert_true(ask(&lease.holding, 1, (struct tile_name){2, 3}, &tile));
    assert_memory_equal(&tile, (&(struct cache_tile){1, 4, 0, 1, .tokens = 16}), sizeof tile);
}

TEST(nothing_outside_the_lease_is_given)
{
    struct cache_tile tile;
    const struct tile_name outside[] = {{0, 5}, {0, -1}, {2, 2}, {1, 0}, {3, 0}, {-1, 0}};
    for (size_t i = 0; i < COUNT_OF(outside); i++)
        assert_false(ask(&lease.holding, 1, outside[i], &tile));
    assert_false(ask(NULL, 1, (struct tile_name){0, 0}, &tile));
    assert_false(ask(&lease.holding, 2, (struct tile_name){0, 0}, &tile));
    assert_false(ask(&lease.holding, UINT32_MAX, (struct tile_name){0, 0}, &tile));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_tile_ends_with_the_lease),
        cmocka_unit_test(nothing_outside_the_lease_is_given),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
