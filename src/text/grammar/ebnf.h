/* Grammars in the EBNF that vLLM takes. */
#pragma once

#include "text/grammar/phrase.h"

/* The phrase of the first rule to match. An error in the book names the line and the column. */
phrase ebnf_read(struct phrasebook *book, struct str source);
