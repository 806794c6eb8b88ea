/* Reads the source of a regular expression or a grammar, and says where it is at fault. */
#pragma once

#include "text/grammar/phrase.h"

enum {
    END_OF_SOURCE = -1,
    MAX_GROUP_DEPTH = 200,
};

struct scanner {
    struct phrasebook *book;
    struct str source;
    size_t at;
    bool has_lines; /* errors give a line and a column, and not a position */
    int depth;      /* of open groups */
};

/* Leaves an error in the book that ends with the place, and jumps to the end of the source. */
void scanner_fail(struct scanner *scanner, size_t at, enum error_kind kind, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* The next byte, which is not taken. After any error in the book it is END_OF_SOURCE. */
int scanner_peek(const struct scanner *scanner);

bool scanner_sees(const struct scanner *scanner, const char *text);

/* These take what they look for only if it comes next. */
bool scanner_take(struct scanner *scanner, const char *text);
struct str scanner_take_any(struct scanner *scanner, const char *bytes);

/* Takes one character, or gives END_OF_SOURCE. */
int32_t scanner_next(struct scanner *scanner);

/* Takes a decimal number, or gives `absent`. */
int32_t scanner_count(struct scanner *scanner, int32_t absent);

/* Takes a character or its escape, such as \n, \x41, \u00e9 or a backslash before a sign. */
int32_t scanner_literal(struct scanner *scanner);

struct bounds {
    int32_t least, most;
};

/* Takes one of * + ? {m} {m,} {,n} {m,n}. The bytes of `padding` may stand in the braces. */
bool scanner_quantifier(struct scanner *scanner, const char *padding, struct bounds *bounds);

/* Call these after a group's opening, which was at `start`, and before its `closing`. */
void scanner_open(struct scanner *scanner, size_t start);
void scanner_close(struct scanner *scanner, size_t start, const char *closing);

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
