/* The sets of characters that Unicode's properties define. */
#pragma once

#include "text/grammar/phrase.h"

/* The characters of general categories, such as "Lu|Nd" or "L". */
phrase unicode_categories(struct phrasebook *book, struct str categories);

/* What \p{NAME} means, or NO_TEXT for a name that we do not know. */
phrase unicode_property(struct phrasebook *book, struct str name);

enum case_rule {
    CASE_MUTUAL, /* two characters are alike if each is the other's capital or small form */
    CASE_ANY,    /* or if some chain of such forms links them, as with "k" and the kelvin sign */
};

/* With every character that differs from one of the set only in case. */
phrase unicode_ignore_case(struct phrasebook *book, phrase set, enum case_rule rule);
