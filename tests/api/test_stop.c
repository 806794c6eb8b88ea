/* The stop filter: known faults of other servers, and random texts against a plain search. */
#include "unit.h"

#include "api/answer/stop.h"
#include "base/memory.h"
#include "base/random.h"

/* Pushes a piece, and checks what is let out. */
static const struct str *push(struct stop_filter *filter, const char *piece, const char *expected)
{
    struct buffer out = {0};
    const struct str *stop = stop_filter_push(filter, str_from(piece), &out);
    assert_string_equal(buffer_str(&out).data, expected);
    buffer_free(&out);
    return stop;
}

static struct stop_set set_of(const struct str *stops, size_t count)
{
    struct stop_set set = {0};
    for (size_t i = 0; i < count; i++)
        stop_set_add(&set, stops[i]);
    return set;
}

TEST(no_part_of_a_stop_string_is_let_out)
{
    struct stop_set set = set_of(&STR("DEFGHIJ"), 1);
    struct stop_filter filter = stop_filter_create(&set);
    assert_null(push(&filter, "CDEF", "C"));
    assert_null(push(&filter, "G", ""));
    assert_null(push(&filter, "HI", ""));
    assert_string_equal(push(&filter, "JK", "")->data, "DEFGHIJ");
    stop_filter_free(&filter);
    stop_set_free(&set);
}

TEST(a_false_start_is_let_out_once)
{
    struct stop_set set = set_of((struct str[]){STR("\n"), STR("Name:")}, 2);
    struct stop_filter filter = stop_filter_create(&set);
    assert_null(push(&filter, " Name", " "));
    assert_null(push(&filter, "!", "Name!"));
    assert_string_equal(push(&filter, "?\nName:", "?")->data, "\n");
    stop_filter_free(&filter);
    stop_set_free(&set);
}

TEST(a_match_counts_if_it_ends_after_a_pause)
{
    struct stop_set set = set_of(&STR("abab"), 1);
    struct stop_filter filter = stop_filter_create(&set);
    filter.paused = true;
    assert_null(push(&filter, "xabab", "xab"));
    filter.paused = false;
    assert_non_null(push(&filter, "aby", ""));
    stop_filter_free(&filter);
    stop_set_free(&set);
}

static struct str random_text(struct random *random, char *storage, int most)
{
    const int size = 1 + random_below(random, most);
    for (int i = 0; i < size; i++)
        storage[i] = "aab"[random_below(random, 3)];
    return (struct str){storage, (size_t)size};
}

enum {
    STOP_COUNT = 3,
    STOP_SIZE = 9,
    TEXT_SIZE = 40,
};

/* The stop string that ends first, or NULL. `text` becomes what precedes it. */
static const struct str *search(struct str *text, const struct str *stops)
{
    for (size_t end = 1; end <= text->size; end++) {
        for (int i = 0; i < STOP_COUNT; i++) {
            if (str_ends_with(str_slice(*text, 0, end), stops[i])) {
                text->size = end - stops[i].size;
                return &stops[i];
            }
        }
    }
    return NULL;
}

/* How much of the text could not be the start of a stop string. */
static size_t safe_size(struct str text, const struct str *stops)
{
    for (size_t start = 0; start < text.size; start++) {
        for (int i = 0; i < STOP_COUNT; i++) {
            if (str_starts_with(stops[i], str_slice(text, start, text.size)))
                return start;
        }
    }
    return text.size;
}

static void check_random_case(struct random *random)
{
    char stop_storage[STOP_COUNT][STOP_SIZE], text_storage[TEXT_SIZE];
    struct str stops[STOP_COUNT];
    for (int i = 0; i < STOP_COUNT; i++)
        stops[i] = random_text(random, stop_storage[i], STOP_SIZE);
    struct str text = random_text(random, text_storage, TEXT_SIZE);

    struct stop_set set = set_of(stops, STOP_COUNT);
    struct stop_filter filter = stop_filter_create(&set);
    struct buffer out = {0};
    const struct str *found = NULL;
    for (size_t at = 0; at < text.size && !found;) {
        const size_t step = (size_t)random_below(random, 5);
        const size_t end = MIN_OF(at + step, text.size);
        found = stop_filter_push(&filter, str_slice(text, at, end), &out);
        if (!found)
            assert_int_equal(out.size, safe_size(str_slice(text, 0, end), stops));
        at = end;
    }
    if (!found)
        stop_filter_finish(&filter, &out);

    const struct str *expected = search(&text, stops);
    assert_true(str_equal(buffer_str(&out), text));
    assert_true(found && expected ? str_equal(*found, *expected) : found == expected);
    buffer_free(&out);
    stop_filter_free(&filter);
    stop_set_free(&set);
}

TEST(any_split_gives_what_a_plain_search_gives_as_early_as_can_be)
{
    struct random random = {1};
    for (int i = 0; i < 50000; i++)
        check_random_case(&random);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_part_of_a_stop_string_is_let_out),
        cmocka_unit_test(a_false_start_is_let_out_once),
        cmocka_unit_test(a_match_counts_if_it_ends_after_a_pause),
        cmocka_unit_test(any_split_gives_what_a_plain_search_gives_as_early_as_can_be),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
