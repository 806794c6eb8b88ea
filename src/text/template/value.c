/* Truth, equality, order and type checks, as Python has them. */
#include "text/template/value.h"

const char *jinja_type_name(struct value value)
{
    static const char *const names[] = {
        [VALUE_MISSING] = "missing",
        [VALUE_UNDEFINED] = "Undefined",
        [VALUE_NONE] = "NoneType",
        [VALUE_BOOL] = "bool",
        [VALUE_INT] = "int",
        [VALUE_FLOAT] = "float",
        [VALUE_STRING] = "str",
        [VALUE_LIST] = "list",
        [VALUE_TUPLE] = "tuple",
        [VALUE_DICT_KEYS] = "dict_keys",
        [VALUE_DICT_VALUES] = "dict_values",
        [VALUE_DICT_ITEMS] = "dict_items",
        [VALUE_RANGE] = "range",
        [VALUE_ITERATOR] = "generator",
        [VALUE_DICT] = "dict",
        [VALUE_NAMESPACE] = "Namespace",
        [VALUE_LOOP] = "LoopContext",
        [VALUE_MACRO] = "Macro",
        [VALUE_FUNCTION] = "function",
    };
    return names[value.kind];
}

bool jinja_truth(struct value value)
{
    if (value_is_array(value) || value_is_view(value))
        return value.list.count > 0;

    switch (value.kind) {
    case VALUE_MISSING:
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return false;
    case VALUE_BOOL:
    case VALUE_INT:
        return value.integer != 0;
    case VALUE_FLOAT:
        return value.real != 0;
    case VALUE_STRING:
        return value.text.size > 0;
    case VALUE_RANGE:
        return value.range.count > 0;
    case VALUE_DICT:
        return value.dict->count > 0;
    default:
        return true;
    }
}

#define ORDER_OF(a, b) ((a) < (b) ? ORDER_LESS : (a) > (b) ? ORDER_GREATER : ORDER_EQUAL)

/* A long double holds any int64_t exactly, and Python compares ints with floats exactly. */
static enum order order_numbers(struct value a, struct value b)
{
    if (value_is_integral(a) && value_is_integral(b))
        return ORDER_OF(a.integer, b.integer);

    long double left = a.kind == VALUE_FLOAT ? a.real : (long double)a.integer;
    long double right = b.kind == VALUE_FLOAT ? b.real : (long double)b.integer;
    return __builtin_isunordered(left, right) ? ORDER_NONE : ORDER_OF(left, right);
}

/* The index of the first items that differ, or the length of the shorter list. */
static size_t first_difference(struct run *run, struct list a, struct list b)
{
    size_t i = 0;
    jinja_enter(run);
    while (i < a.count && i < b.count && jinja_equal(run, a.items[i], b.items[i]))
        i++;
    jinja_leave(run);
    return i;
}

static bool dicts_equal(struct run *run, const struct dict *a, const struct dict *b)
{
    bool equal = a->count == b->count;
    jinja_enter(run);
    for (size_t i = 0; equal && a != b && i < a->count; i++)
        equal = jinja_equal(run, a->entries[i].value, jinja_dict_get(run, b, a->entries[i].key));
    jinja_leave(run);
    return equal;
}

bool jinja_equal(struct run *run, struct value a, struct value b)
{
    jinja_spend(run, 1);
    if (value_is_number(a) && value_is_number(b))
        return order_numbers(a, b) == ORDER_EQUAL;
    if (a.kind != b.kind)
        return false;

    switch (a.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE:
        return true;
    case VALUE_STRING:
        if (a.text.size == b.text.size)
            jinja_spend(run, a.text.size / 256); /* memcmp is that much faster than our loops */
        return str_equal(a.text, b.text);
    case VALUE_LIST:
    case VALUE_TUPLE:
        return a.list.count == b.list.count &&
               first_difference(run, a.list, b.list) == a.list.count;
    case VALUE_DICT:
        return dicts_equal(run, a.dict, b.dict);
    case VALUE_NAMESPACE:
        return a.dict == b.dict;
    default:
        jinja_unsupported(run, "comparing two values of type '%s'", jinja_type_name(a));
    }
}

enum order jinja_order(struct run *run, struct value a, struct value b)
{
    jinja_spend(run, 1);
    if (value_is_number(a) && value_is_number(b))
        return order_numbers(a, b);

    if (a.kind == VALUE_STRING && b.kind == VALUE_STRING) {
        size_t shared = MIN_OF(a.text.size, b.text.size);
        jinja_spend_bytes(run, shared);
        int sign = memcmp(a.text.data, b.text.data, shared); /* UTF-8 sorts as code points do */
        return sign != 0 ? ORDER_OF(sign, 0) : ORDER_OF(a.text.size, b.text.size);
    }

    if (value_is_array(a) && a.kind == b.kind) {
        size_t i = first_difference(run, a.list, b.list);
        if (i == a.list.count || i == b.list.count)
            return ORDER_OF(a.list.count, b.list.count);
        jinja_enter(run);
        enum order order = jinja_order(run, a.list.items[i], b.list.items[i]);
        jinja_leave(run);
        return order;
    }

    jinja_require_defined(run, a);
    jinja_require_defined(run, b);
    jinja_raise(run, "cannot order '%s' and '%s'", jinja_type_name(a), jinja_type_name(b));
}

void jinja_require_defined(struct run *run, struct value value)
{
    if (value.forbidden)
        jinja_raise(run, "'%.*s' is not allowed: a template cannot change a list or a dict",
                    STR_ARGS(value.text));
    if (value.kind == VALUE_UNDEFINED)
        jinja_raise(run, "'%.*s' is undefined", STR_ARGS(value.text));
}

static noreturn void wrong_type(struct run *run, struct value value, const char *expected)
{
    jinja_require_defined(run, value);
    jinja_raise(run, "expected %s, not '%s'", expected, jinja_type_name(value));
}

struct str jinja_as_text(struct run *run, struct value value)
{
    if (value.kind != VALUE_STRING)
        wrong_type(run, value, "a string");
    return value.text;
}

int64_t jinja_as_int(struct run *run, struct value value)
{
    if (!value_is_integral(value))
        wrong_type(run, value, "an integer");
    return value.integer;
}

double jinja_as_float(struct run *run, struct value value)
{
    if (!value_is_number(value))
        wrong_type(run, value, "a number");
    return value.kind == VALUE_FLOAT ? value.real : (double)value.integer;
}
