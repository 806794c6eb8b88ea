/* The phrasebook: its budget, its phrases, and what is known of each. */
#include "text/grammar/book.h"

enum {
    BUDGET = 2000000 /* about 0.2 s */
};

static bool is_nullable_automaton(const struct phrasebook *book, struct words arguments)
{
    const struct automaton *automaton = &book->automata.items[arguments.items[0]];
    return automaton->accepts.items[arguments.items[1]] && arguments.items[2] == 0;
}

static struct phrase_facts facts_of_parts(const struct phrasebook *book, phrase of)
{
    const enum phrase_kind kind = book_kind(book, of);
    const bool needs_all = kind != PHRASE_CHOICE;
    struct phrase_facts facts = {needs_all, needs_all, .is_characters = true};

    const struct words parts = book_parts(book, of);
    for (size_t i = 0; i < parts.count; i++) {
        const struct phrase_facts *part = book_facts(book, parts.items[i]);
        if (part->is_nullable != needs_all)
            facts.is_nullable = part->is_nullable;
        if (part->is_productive != needs_all)
            facts.is_productive = part->is_productive;
        facts.is_characters &= part->is_characters;
        const bool is_tail = kind == PHRASE_SEQUENCE && i == 1;
        facts.depth = MAX_OF(facts.depth, part->depth + !is_tail);
    }
    return facts;
}

static struct phrase_facts facts_of(const struct phrasebook *book, phrase of)
{
    const struct words arguments = book_arguments(book, of);
    struct phrase_facts facts = {.is_productive = true};
    switch (book_kind(book, of)) {
    case PHRASE_CHOICE:
    case PHRASE_EMPTY:
    case PHRASE_SEQUENCE:
        return facts_of_parts(book, of);
    case PHRASE_REPEAT:
        facts = facts_of_parts(book, of);
        facts.is_nullable |= arguments.items[1] == 0;
        facts.is_productive |= arguments.items[1] == 0;
        break;
    case PHRASE_RULE:
        facts.is_productive = false;
        break;
    case PHRASE_CHARACTER:
        facts.is_characters = true;
        break;
    case PHRASE_AUTOMATON:
        facts.is_nullable = is_nullable_automaton(book, arguments);
        facts.is_characters = book->automata.items[arguments.items[0]].reads == READS_CHARACTERS;
        break;
    case PHRASE_NONEMPTY:
    case PHRASE_BYTE:
    case PHRASE_SPECIAL:
        break;
    }
    return facts;
}

static phrase add(struct phrasebook *book, enum phrase_kind kind, struct words arguments)
{
    array_reserve(&book->scratch, arguments.count + 1);
    book->scratch.items[0] = kind;
    for (size_t i = 0; i < arguments.count; i++)
        book->scratch.items[i + 1] = arguments.items[i];
    book->scratch.count = arguments.count + 1;

    const phrase added = interner_add(&book->phrases, WORDS_OF(&book->scratch));
    if ((size_t)added == book->facts.count) {
        const struct phrase_facts facts = facts_of(book, added);
        array_push(&book->facts, facts);
    }
    return added;
}

phrase book_add(struct phrasebook *book, enum phrase_kind kind, struct words arguments)
{
    return phrasebook_spend(book, 1 + arguments.count / 8) ? add(book, kind, arguments) : NO_TEXT;
}

struct words book_parts(const struct phrasebook *book, phrase of)
{
    const struct words arguments = book_arguments(book, of);
    switch (book_kind(book, of)) {
    case PHRASE_CHOICE:
    case PHRASE_SEQUENCE:
        return arguments;
    case PHRASE_REPEAT:
    case PHRASE_NONEMPTY:
        return (struct words){arguments.items, 1};
    case PHRASE_RULE:
    case PHRASE_CHARACTER:
        return (struct words){&book_facts(book, of)->body, 1};
    case PHRASE_AUTOMATON:
        return WORDS_OF(&book->automata.items[arguments.items[0]].labels);
    default:
        return (struct words){0};
    }
}

bool book_check_depth(struct phrasebook *book, int depth)
{
    if (depth > MAX_PHRASE_DEPTH)
        error_set(book->error, ERROR_INVALID, "the grammar nests deeper than the limit of %d",
                  MAX_PHRASE_DEPTH);
    return !book_failed(book);
}

bool book_check_characters(struct phrasebook *book, phrase characters)
{
    const struct phrase_facts *facts = book_facts(book, characters);
    if (!facts->is_characters)
        error_set(book->error, ERROR_INVALID,
                  "a rule or a marker stands where only characters may");
    return book_check_depth(book, facts->depth);
}

struct phrasebook *phrasebook_create(struct error *error)
{
    struct phrasebook *book = memory_alloc(1, sizeof *book);
    book->error = error;
    book->budget = BUDGET;
    add(book, PHRASE_CHOICE, (struct words){0}); /* NO_TEXT */
    add(book, PHRASE_EMPTY, (struct words){0});  /* EMPTY_TEXT */
    return book;
}

void phrasebook_free(struct phrasebook *book)
{
    if (!book)
        return;
    for (size_t i = 0; i < book->automata.count; i++)
        automaton_free(&book->automata.items[i]);
    array_free(&book->automata);
    interner_free(&book->products);
    array_free(&book->results);
    interner_free(&book->phrases);
    array_free(&book->facts);
    array_free(&book->scratch);
    free(book);
}

struct error *phrasebook_error(struct phrasebook *book)
{
    return book->error;
}

bool phrasebook_spend(struct phrasebook *book, size_t work)
{
    if (work > book->budget)
        return error_fail(book->error, ERROR_INVALID,
                          "the grammar is too complex: compiling it passes the limit of %d steps",
                          BUDGET);
    book->budget -= work;
    return !book_failed(book);
}
