/* Reads the keywords for numbers, and intersects and subtracts ranges. */
#include "text/schema/numbers.h"

#include <math.h>

static const struct number_shape every_number = {.low = {-INFINITY}, .high = {INFINITY}};

static struct limit higher_low(struct limit a, struct limit b)
{
    return a.value > b.value || (a.value == b.value && a.is_exclusive) ? a : b;
}

static struct limit lower_high(struct limit a, struct limit b)
{
    return a.value < b.value || (a.value == b.value && a.is_exclusive) ? a : b;
}

double numbers_common_step(double a, double b)
{
    if (a == 0 || b == 0)
        return a + b;

    double divisor = a;
    for (double next = b; next > 0;) {
        const double remainder = fmod(divisor, next);
        divisor = next;
        next = remainder;
    }
    return fmin(a / divisor * b, 0x1p100);
}

static double full_step(const struct number_shape *numbers)
{
    return numbers_common_step(numbers->step, numbers->is_whole ? 1 : 0);
}

static bool is_empty(const struct number_shape *numbers)
{
    const struct limit low = numbers->low, high = numbers->high;
    if (low.value != high.value)
        return low.value > high.value;

    const double step = full_step(numbers);
    return low.is_exclusive || high.is_exclusive || (step > 0 && fmodl(low.value, step) != 0);
}

static struct shape *keep(struct compiler *compiler, struct number_shape numbers)
{
    if (is_empty(&numbers))
        return NULL;

    struct shape *shape = compiler_alloc(compiler, 1, sizeof *shape);
    shape->number = numbers;
    return shape;
}

static struct number_shape intersect(const struct number_shape *a, const struct number_shape *b)
{
    return (struct number_shape){
        .low = higher_low(a->low, b->low),
        .high = lower_high(a->high, b->high),
        .is_whole = a->is_whole || b->is_whole,
        .step = numbers_common_step(a->step, b->step),
        .step_from = a->step > b->step ? a->step_from : b->step_from,
    };
}

static struct shape *every(struct compiler *compiler)
{
    return keep(compiler, every_number);
}

static struct shape *both(struct compiler *compiler, struct shape *a, struct shape *b)
{
    return keep(compiler, intersect(&a->number, &b->number));
}

static bool are_apart(struct compiler *compiler, struct shape *a, struct shape *b, int depth)
{
    const struct number_shape common = intersect(&a->number, &b->number);
    return is_empty(&common);
}

static bool subtract(const struct reading *reading, struct shape *a, struct shape *b,
                     shape_list *pieces)
{
    const struct number_shape *from = &a->number, *taken = &b->number;
    struct number_shape below = *from, above = *from;
    below.high = lower_high(from->high, (struct limit){taken->low.value, !taken->low.is_exclusive});
    above.low = higher_low(from->low, (struct limit){taken->high.value, !taken->high.is_exclusive});

    struct shape *sides[] = {keep(reading->compiler, below), keep(reading->compiler, above)};
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        if (sides[i])
            array_push(pieces, sides[i]);

    /* No shape holds the numbers that lie between another's steps. */
    const struct number_shape common = intersect(from, taken);
    return common.low.value == common.high.value || full_step(&common) == full_step(from);
}

const struct shape_operations number_operations = {every, both, are_apart, subtract};

static long double value_of(const json_t *number)
{
    if (json_is_integer(number))
        return (long double)json_integer_value(number);
    return json_real_value(number);
}

struct shape *numbers_whole(struct compiler *compiler)
{
    struct number_shape whole = every_number;
    whole.is_whole = true;
    return keep(compiler, whole);
}

struct shape *numbers_literal(struct compiler *compiler, const json_t *number)
{
    const struct limit limit = {value_of(number)};
    return keep(compiler, (struct number_shape){limit, limit, json_is_integer(number)});
}

/* In draft 4 the exclusive keyword is a boolean that modifies the other. */
static struct limit read_limit(const struct reading *reading, const char *inclusive,
                               const char *exclusive, struct limit none)
{
    const struct reading plain = reading_at(reading, inclusive);
    const struct reading strict = reading_at(reading, exclusive);
    const json_t *plain_value = reading_value(&plain), *strict_value = reading_value(&strict);

    struct limit limit = none;
    if (json_is_number(plain_value))
        limit = (struct limit){value_of(plain_value), json_is_true(strict_value)};
    else if (plain_value)
        reading_reject(&plain, "must be a number");

    if (json_is_number(strict_value)) {
        const struct limit other = {value_of(strict_value), .is_exclusive = true};
        limit = none.value < 0 ? higher_low(limit, other) : lower_high(limit, other);
    } else if (strict_value && !json_is_boolean(strict_value)) {
        reading_reject(&strict, "must be a number");
    }
    return limit;
}

static double read_step(const struct reading *reading)
{
    const json_t *value = reading_value(reading);
    if (!value)
        return 0;

    const double step = json_number_value(value);
    if (step <= 0)
        reading_reject(reading, "must be a number above 0");
    else if (step > 0x1p53)
        reading_refuse(reading, "it is too large");
    else if (fmod(step, 0.125) != 0)
        reading_refuse(reading, "validators divide in binary, where only whole numbers, halves, "
                                "quarters and eighths are exact");
    else
        return step;
    return 0;
}

struct shape *numbers_read(const struct reading *reading)
{
    struct number_shape numbers = {.step_from = reading_at(reading, "multipleOf")};
    numbers.low = read_limit(reading, "minimum", "exclusiveMinimum", every_number.low);
    numbers.high = read_limit(reading, "maximum", "exclusiveMaximum", every_number.high);
    numbers.step = read_step(&numbers.step_from);
    return keep(reading->compiler, numbers);
}
