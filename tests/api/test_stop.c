/* The stop filter: known faults of other servers, and random texts against a plain search. */
#include "unit.h"

#include "api/stop.h"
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

TEST(no_part_of_a_stop_string_is_let_out)
{
    struct stop_filter *filter = stop_filter_create(&STR("DEFGHIJ"), 1);
    assert_null(push(filter, "CDEF", "C"));
    assert_null(push(filter, "G", ""));
    assert_null(push(filter, "HI", ""));
    assert_string_equal(push(filter, "JK", "")->data, "DEFGHIJ");
    stop_filter_free(filter);
}

TEST(a_false_start_is_let_out_once)
{
    const struct str stops[] = {STR("\n"), STR("Name:")};
    struct stop_filter *filter = stop_filter_create(stops, COUNT_OF(stops));
    assert_null(push(filter, " Name", " "));
    assert_null(push(filter, "!", "Name!"));
    assert_string_equal(push(filter, "?\nName:", "?")->data, "\n");
    stop_filter_free(filter);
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

    struct stop_filter *filter = stop_filter_create(stops, STOP_COUNT);
    struct buffer out = {0};
    const struct str *found = NULL;
    for (size_t at = 0; at < text.size && !found;) {
        const size_t step = (size_t)random_below(random, 5);
        const size_t end = MIN_OF(at + step, text.size);
        found = stop_filter_push(filter, str_slice(text, at, end), &out);
        if (!found)
            assert_int_equal(out.size, safe_size(str_slice(text, 0, end), stops));
        at = end;
    }
    if (!found)
        stop_filter_finish(filter, &out);

    const struct str *expected = search(&text, stops);
    assert_true(str_equal(buffer_str(&out), text));
    assert_true(found && expected ? str_equal(*found, *expected) : found == expected);
    buffer_free(&out);
    stop_filter_free(filter);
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
        cmocka_unit_test(any_split_gives_what_a_plain_search_gives_as_early_as_can_be),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
