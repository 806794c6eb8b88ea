/* Python's two ways to fill in a string: the % operator and str.format. */
#include <math.h>
#include <stdio.h>

#include "text/template/builtin.h"

struct formatter {
    struct run *run;
    struct str rest; /* of the format */
    struct list values;
    size_t taken;
    const struct dict *named;
};

/* Reads up to the first of `stops`, or to the end. */
static struct str read_until(struct formatter *formatter, const char *stops)
{
    struct str text = formatter->rest;
    size_t size = 0;
    while (size < text.size && (text.data[size] == '\0' || !strchr(stops, text.data[size])))
        size++;
    jinja_spend(formatter->run, size);
    formatter->rest = str_slice(text, size, text.size);
    return str_slice(text, 0, size);
}

static bool accept(struct formatter *formatter, char byte)
{
    if (formatter->rest.size == 0 || formatter->rest.data[0] != byte)
        return false;
    formatter->rest = str_slice(formatter->rest, 1, formatter->rest.size);
    return true;
}

/* Reads a width, a precision or a position; -1 if there is none. */
static int read_number(struct formatter *formatter)
{
    int number = -1;
    while (formatter->rest.size > 0 && formatter->rest.data[0] >= '0' &&
           formatter->rest.data[0] <= '9') {
        number = 10 * MAX_OF(number, 0) + formatter->rest.data[0] - '0';
        if (number > 1000)
            jinja_unsupported(formatter->run, "a number over 1000 in a format");
        accept(formatter, formatter->rest.data[0]);
    }
    return number;
}

static struct value value_at(struct formatter *formatter, size_t position)
{
    if (position >= formatter->values.count)
        jinja_raise(formatter->run, "too few arguments for the format");
    return formatter->values.items[position];
}

static struct value value_named(struct formatter *formatter, struct str name)
{
    struct value value = {VALUE_MISSING};
    if (formatter->named)
        value = jinja_dict_get(formatter->run, formatter->named, value_string(name));
    if (value.kind == VALUE_MISSING)
        jinja_raise(formatter->run, "the format has no argument '%.*s'", STR_ARGS(name));
    return value;
}

/* %d and %f, with their zero, width and precision, print as they do in C. */
static void write_number(struct formatter *formatter, struct value value)
{
    struct run *run = formatter->run;
    struct str conversion = formatter->rest;
    bool zeros = accept(formatter, '0');
    int width = read_number(formatter);
    int precision = accept(formatter, '.') ? read_number(formatter) : 6;
    width = MAX_OF(width, 0);

    char text[1400];
    bool is_whole = !memchr(conversion.data, '.', conversion.size - formatter->rest.size);
    if (is_whole && value_is_integral(value) && (accept(formatter, 'd') || accept(formatter, 'i')))
        snprintf(text, sizeof text, zeros ? "%0*lld" : "%*lld", width, (long long)value.integer);
    else if (precision >= 0 && accept(formatter, 'f') && isfinite(jinja_as_float(run, value)))
        snprintf(text, sizeof text, zeros ? "%0*.*f" : "%*.*f", width, precision,
                 jinja_as_float(run, value));
    else
        jinja_unsupported(run, "the format '%%%.*s' for a value of type '%s'", STR_ARGS(conversion),
                          jinja_type_name(value));
    jinja_spend(run, 100); /* printf is slow */
    jinja_write(run, str_from(text));
}

/* Writes what follows a "%". */
static void write_conversion(struct formatter *formatter)
{
    if (accept(formatter, '%')) {
        jinja_write(formatter->run, STR("%"));
        return;
    }

    struct value value;
    if (accept(formatter, '(')) {
        value = value_named(formatter, read_until(formatter, ")"));
        accept(formatter, ')');
        formatter->taken = formatter->values.count;
    } else {
        value = value_at(formatter, formatter->taken++);
    }

    if (accept(formatter, 's'))
        jinja_write_str(formatter->run, value);
    else if (accept(formatter, 'r'))
        jinja_write_repr(formatter->run, value);
    else
        write_number(formatter, value);
}

static struct formatter start_format(struct run *run, struct value format, struct list values)
{
    if (format.markup)
        jinja_unsupported(run, "formatting a string from 'safe'");
    return (struct formatter){run, format.text, values};
}

struct value jinja_percent_format(struct run *run, struct value format, struct value operand)
{
    struct list values = operand.kind == VALUE_TUPLE ? operand.list : (struct list){&operand, 1};
    struct formatter formatter = start_format(run, format, values);
    formatter.named = operand.kind == VALUE_DICT ? operand.dict : NULL;

    size_t start = run->output->size;
    while (formatter.rest.size > 0) {
        jinja_write(run, read_until(&formatter, "%"));
        if (accept(&formatter, '%'))
            write_conversion(&formatter);
    }

    /* Python does not mind leaving an operand unused if it could have been subscripted. */
    bool optional = formatter.named || operand.kind == VALUE_LIST || operand.kind == VALUE_RANGE ||
                    operand.kind == VALUE_UNDEFINED;
    if (formatter.taken < values.count && !optional)
        jinja_raise(run, "too many arguments for the format");
    return value_string(jinja_take_output(run, start));
}

/* Writes what follows a "{". `numbered` remembers a field such as {0}, which rules out {}. */
static void write_field(struct formatter *formatter, bool *numbered)
{
    struct run *run = formatter->run;
    int position = read_number(formatter);
    struct str name = read_until(formatter, "}!:.[{");
    if (!accept(formatter, '}') || (position >= 0 && name.size > 0))
        jinja_unsupported(run, "a field of 'format' that is more than a name or a number");

    *numbered |= position >= 0;
    if (name.size > 0)
        jinja_write_str(run, value_named(formatter, name));
    else
        jinja_write_str(run,
                        value_at(formatter, position >= 0 ? (size_t)position : formatter->taken++));
    if (*numbered && formatter->taken > 0)
        jinja_raise(run, "a format cannot have both {} and numbered fields");
}

struct value jinja_brace_format(struct run *run, struct value self,
                                const struct arguments *arguments)
{
    struct formatter formatter =
        start_format(run, self, (struct list){arguments->items, arguments->count});
    formatter.named = &arguments->keywords;

    bool numbered = false;
    size_t start = run->output->size;
    for (;;) {
        jinja_write(run, read_until(&formatter, "{}"));
        if (formatter.rest.size == 0)
            return value_string(jinja_take_output(run, start));

        char brace = formatter.rest.data[0];
        accept(&formatter, brace);
        if (accept(&formatter, brace))
            jinja_write(run, (struct str){&brace, 1});
        else if (brace == '{')
            write_field(&formatter, &numbered);
        else
            jinja_raise(run, "a format has a single '}'");
    }
}
