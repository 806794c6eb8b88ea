/* The parts of a regular expression that stand for one character: a literal, the dot, an escape or
 * a class. ECMA-262 and Python disagree on some of them, such as \w and what case means, so each is
 * read in both ways. */
#pragma once

#include "text/grammar/scanner.h"

struct regex_mode {
    bool ignores_case, dot_is_all;
    bool is_generous; /* a set has what either reading has, and not only what both have */
};

enum {
    SHORTHANDS = 3
};

/* Keeps \d, \s and \w for one pattern. Starts as `{0}`. */
struct shorthands {
    phrase ecma[SHORTHANDS], python[SHORTHANDS];
};

phrase regex_read_set(struct scanner *scanner, struct shorthands *shorthands,
                      struct regex_mode mode);
