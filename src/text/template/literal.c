/* String and number literals, which follow Python's. */
#include <ctype.h>
#include <errno.h>
#include <utf8proc.h>

#include "text/template/characters.h"
#include "text/template/lexer.h"

static bool has_digit(struct str text, size_t at, int base)
{
    if (at >= text.size)
        return false;
    unsigned char byte = text.data[at];
    return base == 16 ? isxdigit(byte) : byte >= '0' && byte < '0' + base;
}

static size_t count_digits(struct str text, size_t at, int base, size_t most)
{
    size_t count = 0;
    while (count < most && has_digit(text, at + count, base))
        count++;
    return count;
}

static void write_code(struct run *run, struct str digits, int base)
{
    char text[9] = {0};
    memcpy(text, digits.data, digits.size);
    long code = strtol(text, NULL, base);
    if (code > 0x10ffff)
        jinja_syntax_error(run, "there is no character U+%lX", code);
    if (!utf8proc_codepoint_valid((int32_t)code))
        jinja_unsupported(run, "the surrogate U+%lX in a string", code);
    jinja_write_character(run, (int32_t)code);
}

/* Writes what the escape stands for whose backslash comes before `at`, and returns its end. */
static size_t read_escape(struct run *run, struct str source, size_t at)
{
    static const char *const simple[UINT8_MAX + 1] = {
        ['\n'] = "",  ['\\'] = "\\", ['\''] = "'", ['"'] = "\"", ['a'] = "\a", ['b'] = "\b",
        ['f'] = "\f", ['n'] = "\n",  ['r'] = "\r", ['t'] = "\t", ['v'] = "\v",
    };
    unsigned char letter = source.data[at];
    if (simple[letter]) {
        jinja_write(run, str_from(simple[letter]));
        return at + 1;
    }

    size_t octal = count_digits(source, at, 8, 3);
    if (octal > 0) {
        write_code(run, str_slice(source, at, at + octal), 8);
        return at + octal;
    }

    size_t hex = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (hex > 0) {
        if (count_digits(source, at + 1, 16, hex) < hex)
            jinja_syntax_error(run, "\\%c needs %zu hexadecimal digits", letter, hex);
        write_code(run, str_slice(source, at + 1, at + 1 + hex), 16);
        return at + 1 + hex;
    }

    if (letter == 'N' || letter >= 0x80)
        jinja_unsupported(run, "the escape \\%.*s", (int)(jinja_next_character(source, at) - at),
                          source.data + at);
    jinja_write(run, STR("\\"));
    return at;
}

struct value jinja_read_string(struct run *run, struct str source, size_t *size)
{
    size_t start = run->output->size;
    size_t at = 1;
    while (at < source.size && source.data[at] != source.data[0]) {
        if (source.data[at] == '\\' && at + 1 < source.size) {
            at = read_escape(run, source, at + 1);
        } else {
            jinja_write(run, str_slice(source, at, at + 1));
            at++;
        }
    }
    if (at == source.size)
        jinja_syntax_error(run, "a string is never closed");

    *size = at + 1;
    return value_string(jinja_take_output(run, start));
}

/* Skips digits, which single underscores may part. */
static size_t skip_digits(struct str text, size_t at, int base)
{
    while (has_digit(text, at, base) || (has_digit(text, at + 1, base) && text.data[at] == '_'))
        at++;
    return at;
}

/* Skips the fraction and the exponent, where there are any. */
static size_t skip_float_part(struct str text, size_t at)
{
    if (has_digit(text, at + 1, 10) && text.data[at] == '.')
        at = skip_digits(text, at + 1, 10);
    if (at + 1 < text.size && (text.data[at] == 'e' || text.data[at] == 'E')) {
        size_t digits = at + 1 + (text.data[at + 1] == '+' || text.data[at + 1] == '-');
        if (has_digit(text, digits, 10))
            at = skip_digits(text, digits, 10);
    }
    return at;
}

static int base_of(struct str text)
{
    int letter = text.size > 2 && text.data[0] == '0' ? tolower((unsigned char)text.data[1]) : 0;
    int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
    return skip_digits(text, 2, base) > 2 ? base : 10;
}

struct value jinja_read_number(struct run *run, struct str source, bool after_dot, size_t *size)
{
    int base = base_of(source);
    size_t first = base == 10 ? 0 : 2;
    size_t integer_end = skip_digits(source, first, base);
    *size = base == 10 && !after_dot ? skip_float_part(source, integer_end) : integer_end;

    char *digits = jinja_alloc(run, *size + 1, 1);
    for (size_t at = first, count = 0; at < *size; at++)
        if (source.data[at] != '_')
            digits[count++] = source.data[at];
    if (*size > integer_end)
        return value_float(strtod(digits, NULL));

    errno = 0;
    int64_t integer = strtoll(digits, NULL, base);
    if (errno == ERANGE)
        jinja_unsupported(run, "an integer of over 64 bits");
    if (base == 10 && digits[0] == '0' && integer != 0)
        jinja_syntax_error(run, "an integer cannot start with 0");
    return value_int(integer);
}
