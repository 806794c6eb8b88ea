/* The inside of a phrasebook. A phrase is the number of a list of words, its kind and then its
 * arguments, so phrases that are written alike are the same phrase. */
#pragma once

#include "text/grammar/automaton.h"
#include "text/grammar/interner.h"
#include "text/grammar/phrase.h"
#include "text/grammar/symbols.h"

/* With their arguments. */
enum phrase_kind {
    PHRASE_CHOICE,    /* the parts, in order of their numbers; NO_TEXT has none */
    PHRASE_EMPTY,     /* none */
    PHRASE_SEQUENCE,  /* head, tail */
    PHRASE_REPEAT,    /* part, least, most */
    PHRASE_NONEMPTY,  /* part: its texts but the empty one */
    PHRASE_RULE,      /* a serial number */
    PHRASE_CHARACTER, /* first, last, first, last...: in order, and with gaps between them */
    PHRASE_BYTE,      /* struct symbols */
    PHRASE_SPECIAL,   /* the bytes of a special token's spelling */
    PHRASE_AUTOMATON, /* struct journey */
};

struct phrase_facts {
    /* Of a phrase with rules in it, these two may be false until recursion_settle. */
    bool is_nullable;   /* it matches the empty text */
    bool is_productive; /* it matches some text */

    bool is_characters; /* made of characters, as phrase_both needs */
    int32_t depth;      /* of its nesting, in which a sequence's tail does not count */
    phrase body;        /* a rule's definition, or a character's bytes once they are spelled */
    phrase escaped;     /* what phrase_escape_json gave, or NO_TEXT */
};

struct phrasebook {
    struct error *error;
    size_t budget;
    struct interner phrases;
    ARRAY(struct phrase_facts) facts; /* [phrases] */
    ARRAY(struct automaton) automata;
    struct interner products; /* [products]: whether it is a difference, and its operands */
    phrase_list results;      /* [products] */
    int32_t rule_count;
    int_array scratch; /* the words of the phrase being added */
};

enum {
    MAX_PHRASE_DEPTH = 2000 /* for what follows phrases by recursion */
};

/* The phrase as it is given, with no simplifying. */
phrase book_add(struct phrasebook *book, enum phrase_kind kind, struct words arguments);

/* Puts phrases in order, and drops NO_TEXT and those that are there twice. */
void book_sort(struct phrasebook *book, phrase_list *parts);

/* phrase_choice, less its search for common beginnings. Sorts `parts`. */
phrase book_choice(struct phrasebook *book, phrase_list *parts);

phrase book_pair(struct phrasebook *book, phrase head, phrase tail);
phrase book_byte(struct phrasebook *book, const struct symbols *bytes);

/* What is left of a repeat after one more of its part. */
phrase book_repeat_rest(struct phrasebook *book, phrase repeat);

/* False, with an error, unless the phrase is made of characters and is not too deep. */
bool book_check_characters(struct phrasebook *book, phrase characters);

/* False, with an error, past MAX_PHRASE_DEPTH. */
bool book_check_depth(struct phrasebook *book, int depth);

static inline bool book_failed(const struct phrasebook *book)
{
    return book->error->kind != ERROR_NONE;
}

static inline enum phrase_kind book_kind(const struct phrasebook *book, phrase of)
{
    return (enum phrase_kind)interner_get(&book->phrases, of).items[0];
}

/* This and the next two are valid until a phrase is added. */
static inline struct words book_arguments(const struct phrasebook *book, phrase of)
{
    const struct words words = interner_get(&book->phrases, of);
    return (struct words){words.items + 1, words.count - 1};
}

/* The phrases that it is directly made of. */
struct words book_parts(const struct phrasebook *book, phrase of);

static inline struct phrase_facts *book_facts(const struct phrasebook *book, phrase of)
{
    return &book->facts.items[of];
}

static inline int32_t book_argument(const struct phrasebook *book, phrase of, size_t index)
{
    return book_arguments(book, of).items[index];
}

static inline struct journey book_journey(const struct phrasebook *book, phrase automaton)
{
    const int32_t *arguments = book_arguments(book, automaton).items;
    return (struct journey){arguments[0], arguments[1], arguments[2], arguments[3]};
}

/* A least or most count, after one of the things counted. */
static inline int32_t count_down(int32_t count)
{
    return count > 0 ? count - 1 : count;
}
