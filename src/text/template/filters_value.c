/* Filters for numbers, and for values of any type. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

#include "text/template/characters.h"
#include "text/template/interpreter.h"

BUILTIN(with_default)
{
    if (self.kind == VALUE_UNDEFINED || (jinja_truth(arguments->items[1]) && !jinja_truth(self)))
        return value_or(arguments->items[0], value_string(STR("")));
    return self;
}

BUILTIN(absolute)
{
    bool negative = signbit(jinja_as_float(run, self));
    return jinja_apply_sign(run, negative ? OPERATION_SUBTRACT : OPERATION_ADD, self);
}

/* A string as strtod and strtoll would read it, or "" where they accept more than Python does. */
static const char *c_number(struct run *run, struct value string)
{
    struct str text = jinja_strip(run, string, value_none(), SIDE_BOTH).text;
    char *number = jinja_alloc(run, text.size + 1, 1);
    size_t size = 0;
    jinja_spend(run, 100 + text.size);
    for (size_t at = 0; at < text.size; at = jinja_next_character(text, at)) {
        int32_t code = jinja_character_at(text, at);
        if (code >= 0x80 && utf8proc_category(code) == UTF8PROC_CATEGORY_ND)
            jinja_unsupported(run, "the digit U+%04X in a number", (unsigned)code);
        if (code >= 0x80 || strchr("xX(", code))
            return "";

        bool between_digits = at > 0 && at + 1 < text.size &&
                              isdigit((unsigned char)text.data[at - 1]) &&
                              isdigit((unsigned char)text.data[at + 1]);
        if (code != '_' || !between_digits)
            number[size++] = (char)code;
    }
    return number;
}

/* Python's float(); VALUE_MISSING where that raises. */
static struct value float_of(struct run *run, struct value value)
{
    jinja_require_defined(run, value);
    if (value_is_number(value))
        return value_float(jinja_as_float(run, value));

    const char *number = value.kind == VALUE_STRING ? c_number(run, value) : "";
    char *end;
    double real = strtod(number, &end);
    return end > number && *end == '\0' ? value_float(real) : (struct value){VALUE_MISSING};
}

BUILTIN(to_float)
{
    return value_or(float_of(run, self), value_or(arguments->items[0], value_float(0)));
}

BUILTIN(to_int)
{
    if (arguments->items[1].kind != VALUE_MISSING)
        jinja_unsupported(run, "'int' with a base");
    if (value_is_integral(self))
        return value_int(self.integer);

    if (self.kind == VALUE_STRING) {
        const char *number = c_number(run, self);
        char *end;
        errno = 0;
        int64_t integer = strtoll(number, &end, 10);
        if (end > number && *end == '\0' && errno == 0)
            return value_int(integer);
    }

    struct value real = float_of(run, self);
    if (real.kind == VALUE_MISSING || isnan(real.real) ||
        (isinf(real.real) && self.kind == VALUE_STRING))
        return value_or(arguments->items[0], value_int(0));
    if (fabs(real.real) >= 0x1p63)
        jinja_unsupported(run, "an integer of over 64 bits");
    return value_int((int64_t)real.real);
}

BUILTIN(round_number)
{
    double real = jinja_as_float(run, self);
    int64_t digits = jinja_as_int(run, value_or(arguments->items[0], value_int(0)));
    struct value method = value_or(arguments->items[1], value_string(STR("common")));
    if (digits < 0 || digits > 15)
        jinja_unsupported(run, "'round' to fewer than 0 or more than 15 digits");

    double scale = pow(10, (double)digits);
    if (str_equal(jinja_as_text(run, method), STR("ceil")))
        return value_float((ceil(real * scale) + 0.0) / scale); /* Python's has no -0 */
    if (str_equal(method.text, STR("floor")))
        return value_float((floor(real * scale) + 0.0) / scale);
    if (!str_equal(method.text, STR("common")))
        jinja_raise(run, "the method of 'round' must be common, ceil or floor");
    if (value_is_integral(self))
        return value_int(self.integer);

    /* Python rounds the exact decimal value, as printf does. */
    char text[400];
    snprintf(text, sizeof text, "%.*f", (int)digits, real);
    jinja_spend(run, 100);
    return value_float(strtod(text, NULL));
}

const struct builtin jinja_value_filters[] = {
    {"abs", absolute},
    {"d", with_default, "default_value boolean"},
    {"default", with_default, "default_value boolean"},
    {"float", to_float, "default"},
    {"int", to_int, "default base"},
    {"round", round_number, "precision method"},
    {"tojson", jinja_to_json, "ensure_ascii indent separators sort_keys"},

    {"attr"},
    {"filesizeformat"},
    {"pprint"},
    {0},
};
