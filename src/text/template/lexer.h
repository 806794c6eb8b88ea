/* Source to tokens, with trim_blocks, lstrip_blocks and the `-` and `+` marks applied. */
#pragma once

#include "text/template/value.h"

enum token_kind {
    TOKEN_END,
    TOKEN_TEXT,    /* what lies between tags */
    TOKEN_SYMBOL,  /* an operator, a bracket, or one of {{ }} {% %} */
    TOKEN_NAME,    /* keywords too */
    TOKEN_LITERAL, /* a string or a number */
};

struct token {
    enum token_kind kind;
    int line;
    struct str text;
    struct value literal;
};

/* The tokens, up to a TOKEN_END. They do not point into `source`. */
const struct token *jinja_lex(struct run *run, struct str source);

/* literal.c. Each reads the literal that `source` starts with, and gives its size in bytes. */
struct value jinja_read_string(struct run *run, struct str source, size_t *size);

/* After a dot only an integer is read, for `pairs.0.1`. */
struct value jinja_read_number(struct run *run, struct str source, bool after_dot, size_t *size);
