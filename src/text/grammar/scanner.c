/* What the sources of regular expressions and of grammars have in common. */
#include "text/grammar/scanner.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

static bool is_among(int byte, const char *bytes)
{
    return byte > 0 && byte < 0x80 && strchr(bytes, byte);
}

void scanner_fail(struct scanner *scanner, size_t at, enum error_kind kind, const char *format, ...)
{
    struct error *error = phrasebook_error(scanner->book);
    scanner->at = scanner->source.size;
    if (error->kind != ERROR_NONE)
        return;

    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    size_t line = 1, column = 1;
    for (size_t i = 0; i < at; i++) {
        const bool ends_line = scanner->has_lines && scanner->source.data[i] == '\n';
        line += ends_line;
        column = ends_line ? 1 : column + ((scanner->source.data[i] & 0xC0) != 0x80);
    }
    if (scanner->has_lines)
        error_set(error, kind, "%s, at line %zu, column %zu of the grammar", cause, line, column);
    else
        error_set(error, kind, "%s, at character %zu of the pattern", cause, column);
}

int scanner_peek(const struct scanner *scanner)
{
    if (scanner->at == scanner->source.size || phrasebook_error(scanner->book)->kind != ERROR_NONE)
        return END_OF_SOURCE;
    return (uint8_t)scanner->source.data[scanner->at];
}

bool scanner_sees(const struct scanner *scanner, const char *text)
{
    return scanner_peek(scanner) == (uint8_t)text[0] &&
           str_starts_with(str_slice(scanner->source, scanner->at, scanner->source.size),
                           str_from(text));
}

bool scanner_take(struct scanner *scanner, const char *text)
{
    const bool is_next = scanner_sees(scanner, text);
    if (is_next)
        scanner->at += strlen(text);
    return is_next;
}

struct str scanner_take_any(struct scanner *scanner, const char *bytes)
{
    const size_t start = scanner->at;
    while (is_among(scanner_peek(scanner), bytes))
        scanner->at++;
    phrasebook_spend(scanner->book, (scanner->at - start) / 8);
    return str_slice(scanner->source, start, scanner->at);
}

int32_t scanner_next(struct scanner *scanner)
{
    if (scanner_peek(scanner) == END_OF_SOURCE || !phrasebook_spend(scanner->book, 1))
        return END_OF_SOURCE;
    int32_t character;
    const ssize_t size = utf8proc_iterate((const uint8_t *)scanner->source.data + scanner->at,
                                          scanner->source.size - scanner->at, &character);
    if (size < 0) {
        scanner_fail(scanner, scanner->at, ERROR_MALFORMED, "broken UTF-8");
        return END_OF_SOURCE;
    }
    scanner->at += size;
    return character;
}

int32_t scanner_count(struct scanner *scanner, int32_t absent)
{
    const size_t start = scanner->at;
    const struct str digits = scanner_take_any(scanner, DIGITS);
    int64_t count = 0;
    for (size_t i = 0; i < digits.size; i++) {
        count = 10 * count + (digits.data[i] - '0');
        if (count > INT32_MAX) {
            scanner_fail(scanner, start, ERROR_INVALID, "a count above the limit of %d", INT32_MAX);
            return 0;
        }
    }
    return digits.size > 0 ? (int32_t)count : absent;
}

/* So many hexadecimal digits, or any number of them in braces. */
static int32_t take_hexadecimal(struct scanner *scanner, size_t start, int digits)
{
    const bool has_braces = scanner_take(scanner, "{");
    int32_t code = 0, count = 0;
    while ((has_braces || count < digits) && code <= LAST_CHARACTER &&
           is_among(scanner_peek(scanner), DIGITS "abcdefABCDEF")) {
        const int32_t digit = scanner_next(scanner);
        code = 16 * code + (digit <= '9' ? digit - '0' : (digit | ' ') - 'a' + 10);
        count++;
    }
    const bool is_whole = has_braces ? count > 0 && scanner_take(scanner, "}") : count == digits;
    if (!is_whole || code > LAST_CHARACTER)
        scanner_fail(scanner, start, ERROR_MALFORMED, "a bad hexadecimal escape");
    return code;
}

/* A pair of surrogates is one character. */
static int32_t take_utf16(struct scanner *scanner, size_t start)
{
    const int32_t high = take_hexadecimal(scanner, start, 4);
    struct scanner ahead = *scanner;
    if (high >> 10 != 0xD800 >> 10 || !scanner_take(&ahead, "\\u"))
        return high;
    const int32_t low = take_hexadecimal(&ahead, scanner->at, 4);
    if (low >> 10 != 0xDC00 >> 10)
        return high;
    *scanner = ahead;
    return 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF));
}

static int32_t take_octal(struct scanner *scanner)
{
    int32_t code = 0;
    for (int i = 0; i < 2 && is_among(scanner_peek(scanner), "01234567"); i++)
        code = 8 * code + scanner_next(scanner) - '0';
    return code;
}

int32_t scanner_literal(struct scanner *scanner)
{
    static const char letters[] = "abefnrtv", controls[] = "\a\b\033\f\n\r\t\v";
    const size_t start = scanner->at;
    if (!scanner_take(scanner, "\\"))
        return scanner_next(scanner);

    const int32_t letter = scanner_next(scanner);
    if (is_among(letter, letters))
        return controls[strchr(letters, letter) - letters];
    if (letter == 'x' || letter == 'U')
        return take_hexadecimal(scanner, start, letter == 'x' ? 2 : 8);
    if (letter == 'u')
        return take_utf16(scanner, start);
    if (letter == '0')
        return take_octal(scanner);
    if (letter == 'c' && is_among(scanner_peek(scanner), LETTERS))
        return scanner_next(scanner) % 32;

    if (letter == END_OF_SOURCE)
        scanner_fail(scanner, start, ERROR_MALFORMED, "a backslash with nothing after it");
    else if (is_among(letter, LETTERS DIGITS))
        scanner_fail(scanner, start, ERROR_UNSUPPORTED, "the escape \\%c is not supported", letter);
    return letter;
}

static bool take_braces(struct scanner *scanner, const char *padding, struct bounds *bounds)
{
    struct scanner ahead = *scanner;
    if (!scanner_take(&ahead, "{"))
        return false;
    scanner_take_any(&ahead, padding);
    const int32_t least = scanner_count(&ahead, UNBOUNDED);
    scanner_take_any(&ahead, padding);
    const bool has_comma = scanner_take(&ahead, ",");
    scanner_take_any(&ahead, padding);
    const int32_t most = has_comma ? scanner_count(&ahead, UNBOUNDED) : least;
    scanner_take_any(&ahead, padding);
    if ((least == UNBOUNDED && !has_comma) || !scanner_take(&ahead, "}"))
        return false;

    if (most != UNBOUNDED && most < least)
        scanner_fail(&ahead, scanner->at, ERROR_MALFORMED, "counts in the wrong order");
    *scanner = ahead;
    *bounds = (struct bounds){MAX_OF(least, 0), most};
    return true;
}

bool scanner_quantifier(struct scanner *scanner, const char *padding, struct bounds *bounds)
{
    const int sign = scanner_peek(scanner);
    if (!is_among(sign, "*+?"))
        return take_braces(scanner, padding, bounds);
    scanner->at++;
    *bounds = (struct bounds){sign == '+', sign == '?' ? 1 : UNBOUNDED};
    return phrasebook_spend(scanner->book, 1);
}

void scanner_open(struct scanner *scanner, size_t start)
{
    phrasebook_spend(scanner->book, 1);
    if (++scanner->depth > MAX_GROUP_DEPTH)
        scanner_fail(scanner, start, ERROR_INVALID, "groups nest deeper than the limit of %d",
                     MAX_GROUP_DEPTH);
}

void scanner_close(struct scanner *scanner, size_t start, const char *closing)
{
    scanner->depth--;
    if (!scanner_take(scanner, closing))
        scanner_fail(scanner, start, ERROR_MALFORMED, "no %s closes the group", closing);
}
