/* How a grammar is written. A phrase stands for a set of texts, and is made of other phrases.
 * Regular expressions, EBNF, JSON Schema and the formats of tool calls all end up as these calls.
 *
 * A phrasebook owns its phrases, and is for one thread at a time. The first error sticks: later
 * calls return NO_TEXT at once, so writers need no error paths. Every call spends from the book's
 * budget, which counts work and never time, so the same input is refused on every machine. */
#pragma once

#include "base/array.h"
#include "base/str.h"

struct phrasebook;

typedef int32_t phrase;
typedef ARRAY(phrase) phrase_list;

enum {
    NO_TEXT = 0,    /* the phrase that nothing matches */
    EMPTY_TEXT = 1, /* the one that only the empty text does */
    UNBOUNDED = -1,
    LAST_CHARACTER = 0x10FFFF,
};

/* `error` must outlive it. */
struct phrasebook *phrasebook_create(struct error *error);
void phrasebook_free(struct phrasebook *book);

/* Where a writer leaves its own errors. A spent budget is ERROR_INVALID. */
struct error *phrasebook_error(struct phrasebook *book);

/* For a writer's own work, in units of about 100 ns. False once there is an error. */
bool phrasebook_spend(struct phrasebook *book, size_t work);

/* Just this UTF-8 text. */
phrase phrase_text(struct phrasebook *book, struct str text);

struct character_range {
    int32_t first, last;
};

/* One character of the ranges, which may overlap and come in any order. Never a surrogate. */
phrase phrase_character(struct phrasebook *book, const struct character_range *ranges,
                        size_t count);

phrase phrase_sequence(struct phrasebook *book, const phrase *parts, size_t count);
phrase phrase_choice(struct phrasebook *book, const phrase *parts, size_t count);

#define PHRASES(...) (const phrase[]){__VA_ARGS__}, COUNT_OF(((const phrase[]){__VA_ARGS__}))
#define SEQUENCE(book, ...) phrase_sequence(book, PHRASES(__VA_ARGS__))
#define CHOICE(book, ...) phrase_choice(book, PHRASES(__VA_ARGS__))

/* Costs no more for large counts than for small ones. `most` may be UNBOUNDED. */
phrase phrase_repeat(struct phrasebook *book, phrase part, int32_t least, int32_t most);

static inline phrase phrase_optional(struct phrasebook *book, phrase part)
{
    return phrase_repeat(book, part, 0, 1);
}

/* A rule may be used before it is defined, and so within itself, also on the left. One that is
 * never defined, or that can never end, matches nothing. */
phrase phrase_rule(struct phrasebook *book);
void phrase_define(struct phrasebook *book, phrase rule, phrase body);

/* A marker such as "<tool_call>": the text, or the special token that is spelled so. No other
 * phrase admits a special token. */
phrase phrase_marker(struct phrasebook *book, struct str spelling);

/* Any bytes that ordinary tokens can give, so long as `text` is not among them. */
phrase phrase_without(struct phrasebook *book, struct str text);

/* The rest take only phrases that are made of characters: with no rule, marker or phrase_without in
 * them. Length limits of thousands of characters must stay cheap beside a pattern. */

phrase phrase_both(struct phrasebook *book, phrase a, phrase b);
phrase phrase_except(struct phrasebook *book, phrase all, phrase excepted);

/* The same texts as they stand between the quotes of a JSON string. A character that must be
 * escaped may be so in every way that JSON has; the others stand for themselves. The result is no
 * longer made of characters. */
phrase phrase_escape_json(struct phrasebook *book, phrase characters);

bool phrase_is_void(struct phrasebook *book, phrase characters);
bool phrase_matches(struct phrasebook *book, phrase characters, struct str text);
