/* Values as text, as Python's str() and repr() give them. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "text/template/characters.h"
#include "text/template/value.h"

/* digits × 10^exponent */
struct decimal {
    uint64_t digits;
    int exponent;
};

static struct decimal round_to_digits(double real, int count)
{
    char text[40];
    snprintf(text, sizeof text, "%.*e", count - 1, real);

    struct decimal decimal = {0};
    const char *at = text;
    for (; *at != 'e'; at++)
        if (*at != '.')
            decimal.digits = 10 * decimal.digits + (*at - '0');
    decimal.exponent = (int)strtol(at + 1, NULL, 10) - (count - 1);
    return decimal;
}

static bool reads_as(struct decimal decimal, double real)
{
    char text[40];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", decimal.digits, decimal.exponent);
    return strtod(text, NULL) == real;
}

/* The fewest digits that read back as `real`, which is positive, perhaps with zeros after them. */
static struct decimal shortest_decimal(double real)
{
    for (int count = real < DBL_MIN ? 1 : DBL_DIG;; count++) {
        struct decimal decimal = round_to_digits(real, count);
        if (reads_as(decimal, real))
            return decimal;

        /* Floats are twice as far apart above a power of two, so a farther decimal may do. */
        decimal.digits++;
        if (reads_as(decimal, real))
            return decimal;
    }
}

static void write_float(struct run *run, double real)
{
    if (signbit(real) && !isnan(real))
        jinja_write(run, STR("-"));
    if (real == 0 || !isfinite(real)) {
        jinja_write(run, str_from(real == 0 ? "0.0" : isinf(real) ? "inf" : "nan"));
        return;
    }

    jinja_spend(run, 100); /* printf and strtod are slow */
    struct decimal decimal = shortest_decimal(fabs(real));
    for (; decimal.digits % 10 == 0; decimal.digits /= 10)
        decimal.exponent++;

    static const char zeros[] = "0000000000000000";
    char digits[24];
    char text[64];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, decimal.digits);
    int point = count + decimal.exponent;
    if (point < -3 || point > 16)
        snprintf(text, sizeof text, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1,
                 point - 1);
    else if (point <= 0)
        snprintf(text, sizeof text, "0.%.*s%s", -point, zeros, digits);
    else if (point >= count)
        snprintf(text, sizeof text, "%s%.*s.0", digits, point - count, zeros);
    else
        snprintf(text, sizeof text, "%.*s.%s", point, digits, digits + point);
    jinja_write(run, str_from(text));
}

static void write_integer(struct run *run, int64_t integer)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, integer);
    jinja_write(run, str_from(text));
}

static void write_escaped(struct run *run, int32_t code)
{
    char text[16];
    if (code == '\t' || code == '\n' || code == '\r')
        snprintf(text, sizeof text, "\\%c", code == '\t' ? 't' : code == '\n' ? 'n' : 'r');
    else if (code == '\\' || code == '\'')
        snprintf(text, sizeof text, "\\%c", code);
    else if (code <= 0xff)
        snprintf(text, sizeof text, "\\x%02x", (unsigned)code);
    else if (code <= 0xffff)
        snprintf(text, sizeof text, "\\u%04x", (unsigned)code);
    else
        snprintf(text, sizeof text, "\\U%08x", (unsigned)code);
    jinja_write(run, str_from(text));
}

static void write_quoted(struct run *run, struct str text)
{
    bool only_single = memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size);
    char quote = only_single ? '"' : '\'';
    size_t written = 0;
    jinja_write_character(run, quote);
    for (size_t at = 0; at < text.size; at = jinja_next_character(text, at)) {
        int32_t code = jinja_character_at(text, at);
        if (code == quote || code == '\\' || !jinja_is_printable(code)) {
            jinja_write(run, str_slice(text, written, at));
            write_escaped(run, code);
            written = jinja_next_character(text, at);
        }
    }
    jinja_write(run, str_slice(text, written, text.size));
    jinja_write_character(run, quote);
}

static void write_items(struct run *run, const char *open, struct list list, const char *close)
{
    jinja_write(run, str_from(open));
    for (size_t i = 0; i < list.count; i++) {
        jinja_write(run, str_from(i > 0 ? ", " : ""));
        jinja_write_repr(run, list.items[i]);
    }
    jinja_write(run, str_from(close));
}

static void write_entries(struct run *run, const char *open, struct dict *dict, const char *close)
{
    jinja_write(run, str_from(open));
    for (size_t i = 0; i < dict->count; i++) {
        jinja_write(run, str_from(i > 0 ? ", " : ""));
        jinja_write_repr(run, dict->entries[i].key);
        jinja_write(run, STR(": "));
        jinja_write_repr(run, dict->entries[i].value);
    }
    jinja_write(run, str_from(close));
}

void jinja_write_repr(struct run *run, struct value value)
{
    jinja_enter(run);
    switch (value.kind) {
    case VALUE_UNDEFINED:
        jinja_write(run, STR("Undefined"));
        break;
    case VALUE_NONE:
        jinja_write(run, STR("None"));
        break;
    case VALUE_BOOL:
        jinja_write(run, str_from(value.integer ? "True" : "False"));
        break;
    case VALUE_INT:
        write_integer(run, value.integer);
        break;
    case VALUE_FLOAT:
        write_float(run, value.real);
        break;
    case VALUE_STRING:
        jinja_write(run, str_from(value.markup ? "Markup(" : ""));
        write_quoted(run, value.text);
        jinja_write(run, str_from(value.markup ? ")" : ""));
        break;
    case VALUE_LIST:
        write_items(run, "[", value.list, "]");
        break;
    case VALUE_TUPLE:
        write_items(run, "(", value.list, value.list.count == 1 ? ",)" : ")");
        break;
    case VALUE_DICT_KEYS:
    case VALUE_DICT_VALUES:
    case VALUE_DICT_ITEMS:
        jinja_write(run, str_from(jinja_type_name(value)));
        write_items(run, "([", value.list, "])");
        break;
    case VALUE_DICT:
        write_entries(run, "{", value.dict, "}");
        break;
    case VALUE_NAMESPACE:
        write_entries(run, "<Namespace {", value.dict, "}>");
        break;
    default:
        jinja_unsupported(run, "printing a value of type '%s'", jinja_type_name(value));
    }
    jinja_leave(run);
}

void jinja_write_str(struct run *run, struct value value)
{
    if (value.kind == VALUE_STRING)
        jinja_write(run, value.text);
    else if (value.kind != VALUE_UNDEFINED)
        jinja_write_repr(run, value);
}

struct value jinja_to_string(struct run *run, struct value value)
{
    if (value.kind == VALUE_STRING)
        return value;
    size_t start = run->output->size;
    jinja_write_str(run, value);
    return value_string(jinja_take_output(run, start));
}

struct value jinja_escape(struct run *run, struct value value)
{
    static const char *const entities[UINT8_MAX + 1] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;",
    };
    if (value.markup)
        return value;

    struct str text = jinja_to_string(run, value).text;
    size_t start = run->output->size;
    for (size_t i = 0; i < text.size; i++) {
        const char *entity = entities[(unsigned char)text.data[i]];
        jinja_write(run, entity ? str_from(entity) : str_slice(text, i, i + 1));
    }
    return (struct value){VALUE_STRING, .markup = true, .text = jinja_take_output(run, start)};
}
