/* Writes a span of numbers as an automaton over digits. A state is a position, how the digits so
 * far compare with those of the two limits, and their remainder by the step. */
#include "text/schema/digits.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

enum {
    EXACT_DIGITS = 15, /* that a double always holds */
    MOST_DIGITS = 352, /* that a double can need on one side */
    UNKNOWN = -1,
};

/* A magnitude. Zero is "0", and a fraction does not end with a zero. */
struct decimal {
    char whole[MOST_DIGITS], fraction[MOST_DIGITS];
    int whole_size, fraction_size;
};

enum order {
    BELOW,
    LEVEL,
    ABOVE,
    ORDERS
};

struct state {
    bool is_in_fraction;
    int position; /* the digits so far on this side of the point */
    enum order to_low, to_high;
    int remainder;
};

struct automaton {
    struct phrasebook *book;
    struct decimal low, high; /* both are included */
    int places;               /* the most digits after the point */
    int modulus, scale;       /* the step is modulus / 10^scale; 1 and 0 for none */
    bool has_step;
    phrase *known; /* [positions on both sides][ORDERS][ORDERS][modulus] */
};

/* A value from 2^53 up is whole, and gets its exact digits. A smaller one is a double, and gets the
 * fewest that read back as it: rounding keeps order, so what is beyond them reads as no less. */
static void spell(long double value, struct decimal *decimal)
{
    *decimal = (struct decimal){0};
    if (value == floorl(value)) {
        decimal->whole_size = snprintf(decimal->whole, MOST_DIGITS, "%.0Lf", fabsl(value));
        return;
    }

    char text[32];
    int precision = 0;
    do
        snprintf(text, sizeof text, "%.*e", precision++, (double)value);
    while (strtod(text, NULL) != (double)value);

    const char *mark = strchr(text, 'e');
    const int exponent = (int)strtol(mark + 1, NULL, 10);
    if (exponent < 0) {
        decimal->whole[decimal->whole_size++] = '0';
        decimal->fraction_size = -exponent - 1;
        memset(decimal->fraction, '0', (size_t)decimal->fraction_size);
    }
    for (const char *at = text; at < mark; at++) {
        if (*at < '0' || *at > '9')
            continue;
        if (decimal->whole_size <= exponent)
            decimal->whole[decimal->whole_size++] = *at;
        else
            decimal->fraction[decimal->fraction_size++] = *at;
    }
}

static enum order compare(enum order so_far, int digit, char limit)
{
    const int other = limit ? limit - '0' : 0;
    if (so_far != LEVEL || digit == other)
        return so_far;
    return digit < other ? BELOW : ABOVE;
}

static phrase continue_from(struct automaton *automaton, struct state state);

/* One more digit, and what follows it. Neighbours that lead to the same phrase share a range. */
static phrase next_digit(struct automaton *automaton, struct state from)
{
    const char *low = from.is_in_fraction ? automaton->low.fraction : automaton->low.whole;
    const char *high = from.is_in_fraction ? automaton->high.fraction : automaton->high.whole;
    phrase after[10];
    for (int digit = 0; digit < 10; digit++) {
        struct state to = from;
        to.position++;
        to.to_low = compare(from.to_low, digit, low[from.position]);
        to.to_high = compare(from.to_high, digit, high[from.position]);

        const bool is_past_step =
            automaton->has_step && from.is_in_fraction && from.position >= automaton->scale;
        if (!is_past_step)
            to.remainder = (from.remainder * 10 + digit) % automaton->modulus;

        const bool is_leading_zero = !from.is_in_fraction && from.position == 0 && digit == 0;
        after[digit] =
            is_leading_zero || (is_past_step && digit > 0) ? NO_TEXT : continue_from(automaton, to);
    }

    phrase ways[10];
    size_t count = 0;
    for (int first = 0, last = 0; first < 10; first = ++last) {
        while (last < 9 && after[last + 1] == after[first])
            last++;
        if (after[first] == NO_TEXT)
            continue;
        const struct character_range digits = {'0' + first, '0' + last};
        const phrase digit = phrase_character(automaton->book, &digits, 1);
        ways[count++] = SEQUENCE(automaton->book, digit, after[first]);
    }
    return phrase_choice(automaton->book, ways, count);
}

/* The end of the number, if the fraction may stop here. */
static phrase stop(const struct automaton *automaton, struct state state)
{
    int remainder = state.remainder;
    for (int i = state.position; i < automaton->scale; i++)
        remainder = remainder * 10 % automaton->modulus;

    const bool is_short = state.to_low == LEVEL && state.position < automaton->low.fraction_size;
    return remainder == 0 && !is_short ? EMPTY_TEXT : NO_TEXT;
}

/* What may follow a whole part that is complete. */
static phrase after_whole(struct automaton *automaton, struct state whole)
{
    if (whole.position < automaton->low.whole_size)
        return NO_TEXT;

    const struct state point = {
        .is_in_fraction = true,
        .to_low = whole.position > automaton->low.whole_size ? ABOVE : whole.to_low,
        .to_high = whole.position < automaton->high.whole_size ? BELOW : whole.to_high,
        .remainder = whole.remainder,
    };
    return continue_from(automaton, point);
}

static phrase work_out(struct automaton *automaton, struct state state)
{
    struct phrasebook *book = automaton->book;
    if (!state.is_in_fraction) {
        const bool has_room = state.position < automaton->high.whole_size;
        const phrase more = has_room ? next_digit(automaton, state) : NO_TEXT;
        return CHOICE(book, more, after_whole(automaton, state));
    }

    if (state.to_low == BELOW || state.to_high == ABOVE)
        return NO_TEXT;
    phrase more = state.position < automaton->places ? next_digit(automaton, state) : NO_TEXT;
    if (state.position == 0)
        more = SEQUENCE(book, phrase_text(book, STR(".")), more);
    return CHOICE(book, more, stop(automaton, state));
}

static phrase continue_from(struct automaton *automaton, struct state state)
{
    const int row = state.position + (state.is_in_fraction ? automaton->high.whole_size + 1 : 0);
    const int cell = (row * ORDERS + (int)state.to_low) * ORDERS + (int)state.to_high;
    phrase *known = &automaton->known[cell * automaton->modulus + state.remainder];
    if (*known == UNKNOWN)
        *known = phrasebook_spend(automaton->book, 2) ? work_out(automaton, state) : NO_TEXT;
    return *known;
}

static phrase write_all(struct automaton *automaton)
{
    const size_t positions = (size_t)automaton->high.whole_size + (size_t)automaton->places + 2;
    const size_t states = positions * ORDERS * ORDERS * (size_t)automaton->modulus;
    phrasebook_spend(automaton->book, states / 64);
    automaton->known = memory_alloc(states, sizeof(phrase));
    for (size_t i = 0; i < states; i++)
        automaton->known[i] = UNKNOWN;

    const struct state zero = {
        .position = 1,
        .to_low = compare(LEVEL, 0, automaton->low.whole[0]),
        .to_high = compare(LEVEL, 0, automaton->high.whole[0]),
    };
    const phrase after_zero = after_whole(automaton, zero);
    const phrase others = next_digit(automaton, (struct state){.to_low = LEVEL, .to_high = LEVEL});
    free(automaton->known);

    struct phrasebook *book = automaton->book;
    return CHOICE(book, SEQUENCE(book, phrase_text(book, STR("0")), after_zero), others);
}

phrase digits_of_span(struct phrasebook *book, struct span span)
{
    struct automaton automaton = {
        .book = book,
        .has_step = span.modulus > 0,
        .modulus = MAX_OF(span.modulus, 1),
        .scale = span.scale,
    };
    spell(span.low, &automaton.low);
    spell(MIN_OF(span.high, DBL_MAX), &automaton.high);

    /* Multiples must stay exact as doubles. */
    int digits = MAX_OF(USUAL_DIGITS, automaton.low.whole_size + 1);
    if (automaton.has_step)
        digits = EXACT_DIGITS - span.scale;
    if (automaton.high.whole_size > digits) {
        automaton.high = (struct decimal){.whole_size = digits};
        memset(automaton.high.whole, '9', (size_t)digits);
        memset(automaton.high.fraction, '9', USUAL_DIGITS);
    }

    const int zeros = span.high < 1 ? (int)strspn(automaton.high.fraction, "0") : 0;
    if (!span.is_whole)
        automaton.places = automaton.has_step ? span.scale + 1 : zeros + USUAL_DIGITS;
    return write_all(&automaton);
}

phrase digits_of_number(struct phrasebook *book, long double value, bool is_whole)
{
    struct decimal decimal;
    spell(value, &decimal);
    phrasebook_spend(book, decimal.fraction_size ? 40 : 4);

    struct buffer text = {0};
    buffer_format(&text, "%s%s%s%s", value < 0 ? "-" : "", decimal.whole,
                  decimal.fraction_size ? "." : "", decimal.fraction);
    const phrase number = phrase_text(book, buffer_str(&text));
    buffer_free(&text);

    if (is_whole || decimal.fraction_size)
        return number;
    return SEQUENCE(book, number, phrase_optional(book, phrase_text(book, STR(".0"))));
}
