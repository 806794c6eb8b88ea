/* Turns limits into spans of magnitudes that rounding cannot leave, and adds signs and exponents.
 */
#include "text/schema/numerals.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "text/schema/digits.h"
#include "text/schema/numbers.h"

enum {
    LARGEST_EXPONENT = 99,
    LARGEST_MODULUS = 1024,
};

static phrase some_digits(struct phrasebook *book, int32_t least, int32_t most)
{
    const phrase digit = phrase_character(book, &(struct character_range){'0', '9'}, 1);
    return phrase_repeat(book, digit, least, most);
}

static phrase leading_digit(struct phrasebook *book)
{
    return phrase_character(book, &(struct character_range){'1', '9'}, 1);
}

static phrase optional_fraction(struct phrasebook *book)
{
    const phrase point = phrase_text(book, STR("."));
    return phrase_optional(book, SEQUENCE(book, point, some_digits(book, 1, USUAL_DIGITS)));
}

static phrase exponent_mark(struct phrasebook *book)
{
    const struct character_range marks[] = {{'e', 'e'}, {'E', 'E'}};
    return phrase_character(book, marks, COUNT_OF(marks));
}

static double power_of_ten(int exponent)
{
    char text[16];
    snprintf(text, sizeof text, "1e%d", exponent);
    return strtod(text, NULL);
}

/* The least exponent whose power is above a value, or also equal to it. */
static int find_exponent(long double value, bool may_equal)
{
    int low = -LARGEST_EXPONENT, high = LARGEST_EXPONENT + 2;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        const double power = power_of_ten(middle);
        if (power > value || (may_equal && power == value))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Python pads an exponent to two digits, and JavaScript does not. */
static phrase write_exponents(struct phrasebook *book, int first, int last)
{
    if (first > last)
        return NO_TEXT;

    const phrase plain = digits_of_span(book, (struct span){first, last, .is_whole = true});
    if (first > 9)
        return plain;
    const phrase single =
        digits_of_span(book, (struct span){first, MIN_OF(last, 9), .is_whole = true});
    return CHOICE(book, plain, SEQUENCE(book, phrase_text(book, STR("0")), single));
}

/* Such as 2.5e-7, for the powers of ten that lie in the span with all their multiples up to ten. */
static phrase write_scientific(struct phrasebook *book, struct span span)
{
    const int first = find_exponent(span.low, true);
    const int last = find_exponent(span.high, false) - 2;
    const phrase small = write_exponents(book, MAX_OF(-last, 1), -first);
    const phrase large = write_exponents(book, MAX_OF(first, 0), last);
    const phrase plus = phrase_optional(book, phrase_text(book, STR("+")));
    const phrase exponent = CHOICE(book, SEQUENCE(book, phrase_text(book, STR("-")), small),
                                   SEQUENCE(book, plus, large));
    return SEQUENCE(book, leading_digit(book), optional_fraction(book), exponent_mark(book),
                    exponent);
}

static phrase write_span(struct compiler *compiler, struct span span)
{
    if (span.low > span.high)
        return NO_TEXT;

    const char *key = arena_format(&compiler->arena, "span %La %La %d %d %d", span.low, span.high,
                                   span.is_whole, span.modulus, span.scale);
    phrase *written = compiler_recall(compiler, key);
    if (written)
        return *written;

    struct phrasebook *book = compiler->book;
    written = compiler_alloc(compiler, 1, sizeof *written);
    *written = digits_of_span(book, span);
    if (!span.is_whole && !span.modulus)
        *written = CHOICE(book, *written, write_scientific(book, span));
    compiler_remember(compiler, key, written);
    return *written;
}

/* The least whole number, or the least double, that a lower limit admits. */
static long double least_admitted(struct limit limit, bool is_whole)
{
    if (isinf(limit.value))
        return limit.value;
    if (is_whole && !limit.is_exclusive)
        return ceill(limit.value);
    if (is_whole && fabsl(limit.value) < 0x1p63L)
        return floorl(limit.value) + 1;

    const double nearest = (double)limit.value;
    const bool is_admitted =
        nearest > limit.value || (nearest == limit.value && !limit.is_exclusive);
    return is_admitted ? nearest : nextafter(nearest, INFINITY);
}

/* The usual case, which needs no automaton. */
static phrase write_unlimited(struct phrasebook *book, bool is_whole)
{
    const phrase zero = phrase_text(book, STR("0"));
    const phrase minus = phrase_optional(book, phrase_text(book, STR("-")));
    const phrase counting =
        SEQUENCE(book, leading_digit(book), some_digits(book, 0, USUAL_DIGITS - 1));
    if (is_whole)
        return CHOICE(book, zero, SEQUENCE(book, minus, counting));

    const phrase sign = CHOICE(book, minus, phrase_text(book, STR("+")));
    const phrase exponent = SEQUENCE(book, exponent_mark(book), sign, some_digits(book, 1, 2));
    return SEQUENCE(book, minus, CHOICE(book, zero, counting), optional_fraction(book),
                    phrase_optional(book, exponent));
}

static bool find_modulus(const struct number_shape *numbers, struct span *span)
{
    double modulus = numbers_common_step(numbers->step, numbers->is_whole ? 1 : 0);
    for (; modulus != floor(modulus); span->scale++)
        modulus *= 10;

    if (modulus > LARGEST_MODULUS) {
        reading_refuse(&numbers->step_from, "its digits make a number above 1024");
        return false;
    }
    span->modulus = (int)modulus;
    return true;
}

phrase numerals_phrase(struct compiler *compiler, const struct number_shape *numbers)
{
    struct phrasebook *book = compiler->book;
    const struct limit mirrored = {-numbers->high.value, numbers->high.is_exclusive};
    const long double low = least_admitted(numbers->low, numbers->is_whole);
    const long double high = -least_admitted(mirrored, numbers->is_whole);
    if (low > DBL_MAX || high < -DBL_MAX)
        return NO_TEXT;
    if (numbers->low.value == numbers->high.value)
        return low == high ? digits_of_number(book, low, numbers->is_whole) : NO_TEXT;
    if (isinf(low) && isinf(high) && numbers->step == 0)
        return write_unlimited(book, numbers->is_whole);

    struct span positive = {MAX_OF(low, 0), high, numbers->is_whole};
    if (numbers->step > 0 && !find_modulus(numbers, &positive))
        return NO_TEXT;

    /* Zero gets no sign. */
    struct span negative = positive;
    negative.low = MAX_OF(-high, numbers->is_whole ? 1 : DBL_TRUE_MIN);
    negative.high = -low;
    const phrase below_zero = write_span(compiler, negative);
    const phrase others = write_span(compiler, positive);
    return CHOICE(book, SEQUENCE(book, phrase_text(book, STR("-")), below_zero), others);
}
