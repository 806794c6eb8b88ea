/* Deterministic automata, for the phrases that cannot be followed part by part without running into
 * dead ends: phrase_both, phrase_except and phrase_without. Limits of length are not multiplied
 * into the states. They stay beside them as counts, and a table says which counts can be met. */
#pragma once

#include "text/grammar/phrase.h"

enum reading {
    READS_CHARACTERS,
    READS_ESCAPED, /* characters, some of them as JSON's escapes */
    READS_BYTES,
};

enum {
    NEVER = INT32_MAX
};

/* State 0 is the first. */
struct automaton {
    enum reading reads;
    ARRAY(bool) accepts; /* [states] */
    int_array ends;      /* [states]: where each one's moves end */
    phrase_list labels;  /* [moves]: what each reads */
    int_array targets;   /* [moves] */

    /* [rows][states]. Row k: by how much the shortest way to an end in k moves or more exceeds k,
     * or NEVER. There are rows up to the largest least length, or until they cease to change. */
    int_array excess;
    bool has_all_rows;
};

static inline int32_t automaton_first_move(const struct automaton *automaton, int32_t state)
{
    return state > 0 ? automaton->ends.items[state - 1] : 0;
}

void automaton_add_move(struct automaton *automaton, phrase label, int32_t target);

/* Closes the next state, which has the moves added since the last. */
void automaton_add_state(struct automaton *automaton, bool accepts);

/* Drops the moves that lead to no end, and hands the automaton to the book. Returns its number. */
int32_t automaton_finish(struct phrasebook *book, struct automaton *automaton);

/* A place in one of a book's automata, and the limits on the number of moves from there. */
struct journey {
    int32_t automaton, state, least, most;
};

/* The texts of a journey; NO_TEXT if there are none. */
phrase automaton_phrase(struct phrasebook *book, struct journey journey);

/* For a journey that automaton_phrase has seen, or what is left of one. */
bool automaton_can_finish(const struct automaton *automaton, struct journey journey);

struct automaton automaton_copy(const struct automaton *automaton);
size_t automaton_bytes(const struct automaton *automaton);
void automaton_free(struct automaton *automaton);
