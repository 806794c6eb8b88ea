/* Grammars in the EBNF that vLLM takes: GBNF, whose rules have "::=", or simple Lark, with ":". */
#pragma once

#include "text/grammar/phrase.h"

/* The phrase of the rule `root`; in Lark, of `start` or else the first. An error in the book names
 * the line and the column. */
phrase ebnf_read(struct phrasebook *book, struct str source);
