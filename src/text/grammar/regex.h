/* Regular expressions as phrases. What no automaton can do, such as a back reference, is refused
 * by name in the book's error. The results are made of characters. Where ECMA-262 and Python
 * differ, as on \w, a text matches only if it does for both. */
#pragma once

#include "text/grammar/phrase.h"

/* The texts that match as a whole, for `structured_outputs.regex`. */
phrase regex_whole(struct phrasebook *book, struct str pattern);

/* The texts with a match somewhere in them, as JSON Schema's `pattern` means it. */
phrase regex_within(struct phrasebook *book, struct str pattern);

/* The same with the texts on which the two differ: what to except, to be sure of no match. */
phrase regex_maybe_within(struct phrasebook *book, struct str pattern);
