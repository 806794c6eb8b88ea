/* Sets of characters. Each is a phrase of the kind PHRASE_CHARACTER, or NO_TEXT if it is empty. */
#pragma once

#include "text/grammar/phrase.h"

typedef ARRAY(struct character_range) range_list;

phrase characters_between(struct phrasebook *book, int32_t first, int32_t last);

static inline phrase characters_all(struct phrasebook *book)
{
    return characters_between(book, 0, LAST_CHARACTER);
}

phrase characters_both(struct phrasebook *book, phrase a, phrase b);
phrase characters_either(struct phrasebook *book, phrase a, phrase b);
phrase characters_except(struct phrasebook *book, phrase all, phrase excepted);

bool characters_have(const struct phrasebook *book, phrase set, int32_t character);

/* From the first character of a set that is not empty to its last. */
struct character_range characters_span(const struct phrasebook *book, phrase set);

/* The same characters in UTF-8: a phrase of bytes, and of smaller sets still to be spelled. */
phrase characters_spell(struct phrasebook *book, phrase set);
