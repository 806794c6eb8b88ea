/* Our elementary functions, and conversions between floating-point types. */
#include <math.h>

#include "base/dtype.h"
#include "base/numeric.h"
#include "base/random.h"
#include "unit.h"

TEST(elementary_functions_agree_with_libm)
{
    struct random random = {1};
    for (int i = 0; i < 100000; i++) {
        double x = (random_unit(&random) - 0.5) * (i % 2 ? 1400 : 2);
        assert_true(fabs(numeric_exp(x) / exp(x) - 1) < 1e-13);
        assert_true(fabs(numeric_log(exp(x)) - log(exp(x))) <= 1e-14 * fabs(x));

        double angle = random_unit(&random) * (i % 2 ? 0x1p26 : 10);
        struct sincos turn = numeric_sincos(angle);
        assert_true(fabs(turn.sin - sin(angle)) + fabs(turn.cos - cos(angle)) < 1e-13);
    }
}

TEST(narrowing_rounds_to_nearest_and_ties_to_even)
{
    for (uint16_t bits = 0; bits < 0x7bff; bits++) {
        float low = float_from_f16(bits);
        assert_true(low == ldexpf(bits < 0x400 ? bits : 0x400 + bits % 0x400,
                                  (bits < 0x400 ? 1 : bits / 0x400) - 25));
        float middle = (low + float_from_f16(bits + 1)) / 2;
        assert_int_equal(float_to_f16(nextafterf(middle, 0)), bits);
        assert_int_equal(float_to_f16(-middle), 0x8000 | (bits + bits % 2));
        assert_int_equal(float_to_f16(nextafterf(middle, INFINITY)), bits + 1);

        uint32_t tie = (uint32_t)bits << 16 | 0x8000;
        assert_int_equal(float_to_bf16(float_from_bits(tie - 1)), bits);
        assert_int_equal(float_to_bf16(float_from_bits(tie)), bits + bits % 2);
    }
    assert_true(float_from_f16(float_to_f16(1e9f)) == 65504);
    assert_true(isnan(float_from_bf16(float_to_bf16(NAN))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elementary_functions_agree_with_libm),
        cmocka_unit_test(narrowing_rounds_to_nearest_and_ties_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
