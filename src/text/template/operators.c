/* Python's arithmetic and comparison operators. */
#include <math.h>

#include "text/template/interpreter.h"

static const char *const symbols[] = {
    [OPERATION_ADD] = "+",    [OPERATION_SUBTRACT] = "-",      [OPERATION_MULTIPLY] = "*",
    [OPERATION_DIVIDE] = "/", [OPERATION_FLOOR_DIVIDE] = "//", [OPERATION_MODULO] = "%",
    [OPERATION_POWER] = "**",
};

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2) {
        if (exponent % 2 == 1 && __builtin_mul_overflow(*result, base, result))
            return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return true;
    }
    return false;
}

/* Division rounds down, so a remainder has the sign of the divisor. */
static bool integers_overflow(enum operation operation, int64_t a, int64_t b, int64_t *result)
{
    switch (operation) {
    case OPERATION_ADD:
        return __builtin_add_overflow(a, b, result);
    case OPERATION_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case OPERATION_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case OPERATION_POWER:
        return power_overflows(a, b, result);
    default:
        if (a == INT64_MIN && b == -1)
            return true;
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        *result = operation == OPERATION_MODULO ? a % b + rounded_up * b : a / b - rounded_up;
        return false;
    }
}

static double float_modulo(double a, double b)
{
    double remainder = fmod(a, b);
    if (remainder == 0)
        return copysign(0, b);
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

static double float_floor_divide(double a, double b)
{
    double remainder = fmod(a, b);
    double quotient = round((a - remainder) / b) - (remainder != 0 && (remainder < 0) != (b < 0));
    return quotient == 0 ? copysign(0, a / b) : quotient;
}

static double float_power(struct run *run, double a, double b)
{
    double result = pow(a, b);
    if (isfinite(a) && isfinite(b) && isnan(result))
        jinja_unsupported(run, "a complex number");
    if (isfinite(a) && isfinite(b) && isinf(result))
        jinja_raise(run, "the result of ** is out of range");
    return result;
}

static double float_arithmetic(struct run *run, enum operation operation, double a, double b)
{
    switch (operation) {
    case OPERATION_ADD:
        return a + b;
    case OPERATION_SUBTRACT:
        return a - b;
    case OPERATION_MULTIPLY:
        return a * b;
    case OPERATION_DIVIDE:
        return a / b;
    case OPERATION_FLOOR_DIVIDE:
        return float_floor_divide(a, b);
    case OPERATION_MODULO:
        return float_modulo(a, b);
    default:
        return float_power(run, a, b);
    }
}

static struct value calculate(struct run *run, enum operation operation, struct value a,
                              struct value b)
{
    if (operation >= OPERATION_DIVIDE && operation <= OPERATION_MODULO && !jinja_truth(b))
        jinja_raise(run, "division by zero");

    if (!value_is_integral(a) || !value_is_integral(b) || operation == OPERATION_DIVIDE ||
        (operation == OPERATION_POWER && b.integer < 0))
        return value_float(
            float_arithmetic(run, operation, jinja_as_float(run, a), jinja_as_float(run, b)));

    int64_t result;
    if (integers_overflow(operation, a.integer, b.integer, &result))
        jinja_unsupported(run, "an integer of over 64 bits");
    return value_int(result);
}

static bool is_sequence(struct value value)
{
    return value.kind == VALUE_STRING || value_is_array(value);
}

static struct value add_sequences(struct run *run, struct value a, struct value b)
{
    if (!a.markup && !b.markup)
        return jinja_concatenate(run, a, b);

    struct value sum = jinja_concatenate(run, jinja_escape(run, a), jinja_escape(run, b));
    sum.markup = true;
    return sum;
}

static struct value join(struct run *run, struct value a, struct value b)
{
    struct value joined = jinja_concatenate(run, jinja_to_string(run, a), jinja_to_string(run, b));
    joined.markup = false;
    return joined;
}

struct value jinja_arithmetic(struct run *run, enum operation operation, struct value a,
                              struct value b)
{
    if (operation == OPERATION_JOIN)
        return join(run, a, b);
    if (value_is_number(a) && value_is_number(b))
        return calculate(run, operation, a, b);
    if (operation == OPERATION_ADD && is_sequence(a) && a.kind == b.kind)
        return add_sequences(run, a, b);
    if (operation == OPERATION_MULTIPLY && is_sequence(a) && value_is_integral(b))
        return jinja_repeat(run, a, b.integer);
    if (operation == OPERATION_MULTIPLY && value_is_integral(a) && is_sequence(b))
        return jinja_repeat(run, b, a.integer);
    if (operation == OPERATION_MODULO && a.kind == VALUE_STRING)
        return jinja_percent_format(run, a, b);
    if (operation == OPERATION_SUBTRACT && (value_is_view(a) || value_is_view(b)))
        jinja_unsupported(run, "the difference of sets");

    jinja_require_defined(run, a);
    jinja_require_defined(run, b);
    jinja_raise(run, "cannot compute '%s' %s '%s'", jinja_type_name(a), symbols[operation],
                jinja_type_name(b));
}

struct value jinja_apply_sign(struct run *run, enum operation sign, struct value operand)
{
    if (value_is_integral(operand))
        return calculate(run, sign, value_int(0), operand);
    double real = jinja_as_float(run, operand);
    return value_float(sign == OPERATION_SUBTRACT ? -real : real);
}

static bool contains(struct run *run, struct value container, struct value item)
{
    if (container.kind == VALUE_STRING) {
        jinja_spend_bytes(run, container.text.size);
        return str_find(container.text, jinja_as_text(run, item)) != STR_NOT_FOUND;
    }
    if (container.kind == VALUE_DICT)
        return jinja_dict_get(run, container.dict, item).kind != VALUE_MISSING;

    struct list items = jinja_items(run, container);
    for (size_t i = 0; i < items.count; i++) {
        if (jinja_equal(run, items.items[i], item)) {
            jinja_leave_unread(container, items, i + 1);
            return true;
        }
    }
    return false;
}

bool jinja_compare(struct run *run, enum operation operation, struct value a, struct value b)
{
    if (operation == OPERATION_EQUAL || operation == OPERATION_NOT_EQUAL)
        return jinja_equal(run, a, b) == (operation == OPERATION_EQUAL);
    if (operation == OPERATION_IN || operation == OPERATION_NOT_IN)
        return contains(run, b, a) == (operation == OPERATION_IN);

    switch (jinja_order(run, a, b)) {
    case ORDER_LESS:
        return operation == OPERATION_LESS || operation == OPERATION_LESS_OR_EQUAL;
    case ORDER_EQUAL:
        return operation == OPERATION_LESS_OR_EQUAL || operation == OPERATION_GREATER_OR_EQUAL;
    case ORDER_GREATER:
        return operation == OPERATION_GREATER || operation == OPERATION_GREATER_OR_EQUAL;
    default:
        return false;
    }
}
