/* The lookup finds what a search of every place does. */
#include "engine/ngram.h"

#include "base/random.h"
#include "unit.h"

enum {
    LONGEST = 12
};

static int agreeing(const int32_t *tokens, int count, int place)
{
    int length = 0;
    while (length < MIN_OF(place, LONGEST) &&
           tokens[place - length - 1] == tokens[count - length - 1])
        length++;
    return length;
}

/* No chain gets longer here than the search goes. */
TEST(the_match_is_the_longest)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        struct random random = {seed};
        int32_t tokens[100];
        for (int i = 0; i < (int)COUNT_OF(tokens); i++)
            tokens[i] =
                i > 20 && random_below(&random, 4) ? tokens[i - 17] : random_below(&random, 30);

        struct ngrams ngrams = {0};
        for (int count = 1; count <= (int)COUNT_OF(tokens); count += random_below(&random, 4)) {
            int longest = 0;
            for (int place = 1; place < count; place++)
                longest = MAX_OF(longest, agreeing(tokens, count, place));
            const struct ngram_match match = ngrams_find(&ngrams, tokens, count, LONGEST);
            assert_int_equal(match.length, longest);
            assert_true(match.next < count && agreeing(tokens, count, match.next) == longest);
        }
        ngrams_free(&ngrams);
    }
}

TEST(a_copy_goes_on_past_a_later_match_that_is_as_long)
{
    const int32_t tokens[] = {1, 2, 3, 4, 5, 9, 3, 4, 6, 1, 2, 3, 4};
    struct ngrams ngrams = {0};
    assert_int_equal(ngrams_find(&ngrams, tokens, 11, 2).next, 2);
    assert_int_equal(ngrams_find(&ngrams, tokens, 13, 2).next, 4);
    ngrams_free(&ngrams);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_match_is_the_longest),
        cmocka_unit_test(a_copy_goes_on_past_a_later_match_that_is_as_long),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
