/* Numbers in plain decimal notation. */
#pragma once

#include "text/grammar/phrase.h"

enum {
    USUAL_DIGITS = 20 /* on each side of the point, unless the limits call for more */
};

/* Magnitudes from `low` to `high`, both included. Each is a whole number, a double or infinite. */
struct span {
    long double low, high;
    bool is_whole;
    int modulus, scale; /* they are multiples of modulus / 10^scale, unless that is 0 */
};

/* Without a sign. */
phrase digits_of_span(struct phrasebook *book, struct span span);

/* One number in its shortest form. A whole one may end with ".0", unless it `is_whole`. */
phrase digits_of_number(struct phrasebook *book, long double value, bool is_whole);
