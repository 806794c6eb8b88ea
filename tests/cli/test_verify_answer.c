/* The comparison that `samewise verify` rests on sees every difference, and says where it is. */
#include "unit.h"

#include "cli/verify_answer.h"

#define CHOICE(text, tokens, logprobs, top)                                                        \
    "{\"choices\":[{\"text\":\"" text "\",\"logprobs\":{\"tokens\":[" tokens                       \
    "],\"token_logprobs\":[" logprobs "],\"top_logprobs\":[" top "]}}]}"
#define ID(number) "\"token_id:" #number "\""
#define TOP "{" ID(5) ":-0.5},{" ID(9) ":-1}"
#define VECTORS(data) "{\"data\":[{\"data\":" data "}]}"

static const char *const usual = CHOICE("ab", ID(5) "," ID(7), "-0.5,-2", TOP);

/* `expected` is empty for equal answers. */
static void assert_difference(const char *first, const char *second, const char *expected)
{
    struct verify_answer reference = {0}, other = {0};
    struct error error = {0};
    assert_true(verify_answer_read(&reference, str_from(first), &error));
    assert_true(verify_answer_read(&other, str_from(second), &error));

    struct buffer where = {0};
    assert_int_equal(verify_answer_differs(&reference, &other, &where), *expected != '\0');
    assert_string_equal(buffer_str(&where).data, expected);
    buffer_free(&where);
    verify_answer_free(&reference);
    verify_answer_free(&other);
}

TEST(a_stream_equals_the_whole_answer)
{
    /* clang-format off */
    const char *stream = "data: " CHOICE("a", ID(5), "-0.5", "{" ID(5) ":-0.5}") "\n\n"
                         "data: " CHOICE("b", ID(7), "-2.0", "{" ID(9) ":-1}") "\n\n"
                         "data: [DONE]\n\n";
    /* clang-format on */
    assert_difference(usual, stream, "");
}

TEST(the_last_bit_of_a_logprob_counts)
{
    assert_difference(usual, CHOICE("ab", ID(5) "," ID(7), "-0.5,-2.0000002384185791", TOP),
                      "at output token 1, the logprob of id 7 is -2.00000024 (0xc0000001), not -2 "
                      "(0xc0000000)");
}

TEST(tokens_alternatives_length_and_text_count)
{
    assert_difference(usual, CHOICE("ab", ID(5) "," ID(8), "-0.5,-2", TOP),
                      "output token 1 is id 8, not 7");
    assert_difference(usual, CHOICE("ab", ID(5) "," ID(7), "-0.5,-2", "{" ID(6) ":-0.5}"),
                      "an alternative to output token 0 is id 6, not 5");
    assert_difference(usual, CHOICE("a", ID(5), "-0.5", TOP), "it has 2 numbers, not 4");
    assert_difference(usual, CHOICE("ac", ID(5) "," ID(7), "-0.5,-2", TOP),
                      "the tokens are equal, but their text is not");
}

TEST(the_sign_of_a_vectors_zero_counts)
{
    assert_difference(VECTORS("[[1,2],[0,3]]"), VECTORS("[[1,2],[0,3]]"), "");
    assert_difference(VECTORS("[[1,2],[0,3]]"), VECTORS("[[1,2],[-0,3]]"),
                      "value 2 is -0 (0x80000000), not 0 (0x00000000)");
}

TEST(an_answer_with_nothing_to_compare_is_an_error)
{
    const char *const bodies[] = {"", "{", "{}", "data: [DONE]\n\n", "data: " VECTORS("1") "\n\n"};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        struct verify_answer answer = {0};
        assert_false(verify_answer_read(&answer, str_from(bodies[i]), &(struct error){0}));
        verify_answer_free(&answer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_equals_the_whole_answer),
        cmocka_unit_test(the_last_bit_of_a_logprob_counts),
        cmocka_unit_test(tokens_alternatives_length_and_text_count),
        cmocka_unit_test(the_sign_of_a_vectors_zero_counts),
        cmocka_unit_test(an_answer_with_nothing_to_compare_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
