/* Jinja's tests: what may follow `is`. */
#include "text/template/characters.h"
#include "text/template/interpreter.h"

/* Sets of kinds. An undefined value passes for an empty sequence, and for a function. */
#define KIND(name) (1 << VALUE_##name)
enum {
    DEFINED_KINDS = ~KIND(UNDEFINED),
    NUMBER_KINDS = KIND(BOOL) | KIND(INT) | KIND(FLOAT),
    CALLABLE_KINDS = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION),
    SEQUENCE_KINDS =
        KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT),
    ITERABLE_KINDS = SEQUENCE_KINDS | KIND(DICT_KEYS) | KIND(DICT_VALUES) | KIND(DICT_ITEMS) |
                     KIND(ITERATOR) | KIND(LOOP),
};

BUILTIN(is_of_kind)
{
    return value_bool((arguments->variant & (1 << self.kind)) != 0);
}

BUILTIN(is_bool)
{
    return value_bool(self.kind == VALUE_BOOL && self.integer == arguments->variant);
}

BUILTIN(is_escaped)
{
    return value_bool(self.markup);
}

BUILTIN(is_in_case)
{
    return value_bool(jinja_is_in_case(run, jinja_to_string(run, self).text, arguments->variant));
}

BUILTIN(has_remainder)
{
    struct value divisor = value_or(arguments->items[0], value_int(2));
    struct value remainder = jinja_arithmetic(run, OPERATION_MODULO, self, divisor);
    return value_bool(jinja_equal(run, remainder, value_int(arguments->variant)));
}

BUILTIN(compares)
{
    return value_bool(jinja_compare(run, arguments->variant, self, arguments->items[0]));
}

/* Whether two equal numbers or strings are one object is an accident of Python's. */
BUILTIN(is_same)
{
    struct value other = arguments->items[0];
    if (self.kind != other.kind)
        return value_bool(false);
    if (self.kind == VALUE_DICT || self.kind == VALUE_NAMESPACE)
        return value_bool(self.dict == other.dict);

    bool equal = jinja_equal(run, self, other);
    if (equal && self.kind != VALUE_NONE && self.kind != VALUE_BOOL)
        jinja_unsupported(run, "'sameas' on equal values of type '%s'", jinja_type_name(self));
    return value_bool(equal);
}

BUILTIN(names_filter)
{
    return value_bool(self.kind == VALUE_STRING && jinja_find_filter(self.text));
}

BUILTIN(names_test)
{
    return value_bool(self.kind == VALUE_STRING && jinja_find_builtin(jinja_tests, self.text));
}

const struct builtin jinja_tests[] = {
    {"defined", is_of_kind, .variant = DEFINED_KINDS},
    {"undefined", is_of_kind, .variant = KIND(UNDEFINED)},
    {"none", is_of_kind, .variant = KIND(NONE)},
    {"boolean", is_of_kind, .variant = KIND(BOOL)},
    {"integer", is_of_kind, .variant = KIND(INT)},
    {"float", is_of_kind, .variant = KIND(FLOAT)},
    {"number", is_of_kind, .variant = NUMBER_KINDS},
    {"string", is_of_kind, .variant = KIND(STRING)},
    {"mapping", is_of_kind, .variant = KIND(DICT)},
    {"sequence", is_of_kind, .variant = SEQUENCE_KINDS},
    {"iterable", is_of_kind, .variant = ITERABLE_KINDS},
    {"callable", is_of_kind, .variant = CALLABLE_KINDS},
    {"true", is_bool, .variant = true},
    {"false", is_bool, .variant = false},
    {"escaped", is_escaped},
    {"lower", is_in_case, .variant = CASE_LOWER},
    {"upper", is_in_case, .variant = CASE_UPPER},
    {"even", has_remainder, .variant = 0},
    {"odd", has_remainder, .variant = 1},
    {"divisibleby", has_remainder, "num", 1},
    {"sameas", is_same, "other", 1},
    {"filter", names_filter},
    {"test", names_test},

    {"in", compares, "seq", 1, OPERATION_IN},
    {"==", compares, "-", 1, OPERATION_EQUAL},
    {"eq", compares, "-", 1, OPERATION_EQUAL},
    {"equalto", compares, "-", 1, OPERATION_EQUAL},
    {"!=", compares, "-", 1, OPERATION_NOT_EQUAL},
    {"ne", compares, "-", 1, OPERATION_NOT_EQUAL},
    {"<", compares, "-", 1, OPERATION_LESS},
    {"lt", compares, "-", 1, OPERATION_LESS},
    {"lessthan", compares, "-", 1, OPERATION_LESS},
    {"<=", compares, "-", 1, OPERATION_LESS_OR_EQUAL},
    {"le", compares, "-", 1, OPERATION_LESS_OR_EQUAL},
    {">", compares, "-", 1, OPERATION_GREATER},
    {"gt", compares, "-", 1, OPERATION_GREATER},
    {"greaterthan", compares, "-", 1, OPERATION_GREATER},
    {">=", compares, "-", 1, OPERATION_GREATER_OR_EQUAL},
    {"ge", compares, "-", 1, OPERATION_GREATER_OR_EQUAL},
    {0},
};
