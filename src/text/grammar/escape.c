/* Rewrites a phrase of characters as it stands in a JSON string. */
#include "text/grammar/book.h"
#include "text/grammar/characters.h"

static const struct character_range must_escape[] = {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};

static const struct {
    char character, letter;
} short_escapes[] = {
    {'"', '"'}, {'\\', '\\'}, {'\b', 'b'}, {'\f', 'f'}, {'\n', 'n'}, {'\r', 'r'}, {'\t', 't'},
};

static phrase escape(struct phrasebook *book, phrase characters);

static void add_character(range_list *ranges, int32_t character)
{
    array_push(ranges, (struct character_range){character, character});
}

/* The two last digits of \u00XX, for the characters of the set whose first digit is `high`. */
static phrase hex_digits(struct phrasebook *book, phrase set, int high)
{
    range_list lows = {0};
    for (int low = 0; low < 16; low++) {
        if (characters_have(book, set, 16 * high + low)) {
            add_character(&lows, "0123456789abcdef"[low]);
            add_character(&lows, "0123456789ABCDEF"[low]);
        }
    }
    const phrase second = phrase_character(book, lows.items, lows.count);
    array_free(&lows);
    return book_pair(book, characters_between(book, '0' + high, '0' + high), second);
}

/* For a set of characters that must all be escaped. */
static phrase spell_escapes(struct phrasebook *book, phrase set)
{
    range_list letters = {0};
    for (size_t i = 0; i < COUNT_OF(short_escapes); i++) {
        if (characters_have(book, set, short_escapes[i].character))
            add_character(&letters, short_escapes[i].letter);
    }
    const phrase letter = phrase_character(book, letters.items, letters.count);
    array_free(&letters);

    phrase digits['\\' / 16 + 1];
    for (size_t high = 0; high < COUNT_OF(digits); high++)
        digits[high] = hex_digits(book, set, (int)high);
    const phrase number = phrase_choice(book, digits, COUNT_OF(digits));
    const phrase code = book_pair(book, phrase_text(book, STR("u00")), number);
    const phrase either = CHOICE(book, letter, code);
    return book_pair(book, phrase_text(book, STR("\\")), either);
}

static phrase escape_set(struct phrasebook *book, phrase set)
{
    const phrase special = phrase_character(book, must_escape, COUNT_OF(must_escape));
    const phrase plain = characters_except(book, set, special);
    if (plain == NO_TEXT)
        return spell_escapes(book, set);
    return CHOICE(book, plain, escape(book, characters_both(book, set, special)));
}

/* A long text is a long chain of tails, so this is a loop. */
static phrase escape_sequence(struct phrasebook *book, phrase sequence)
{
    phrase_list links = {0};
    while (book_kind(book, sequence) == PHRASE_SEQUENCE && !book_facts(book, sequence)->escaped) {
        array_push(&links, sequence);
        sequence = book_argument(book, sequence, 1);
    }
    phrase tail = escape(book, sequence);
    for (size_t i = links.count; i-- > 0;) {
        tail = book_pair(book, escape(book, book_argument(book, links.items[i], 0)), tail);
        book_facts(book, links.items[i])->escaped = tail;
    }
    array_free(&links);
    return tail;
}

static phrase escape_choice(struct phrasebook *book, phrase choice)
{
    phrase_list parts = {0};
    for (size_t i = 0; i < book_arguments(book, choice).count; i++)
        array_push(&parts, escape(book, book_argument(book, choice, i)));
    const phrase escaped = book_choice(book, &parts);
    array_free(&parts);
    return escaped;
}

static phrase escape_repeat(struct phrasebook *book, phrase repeat)
{
    const phrase part = escape(book, book_argument(book, repeat, 0));
    return phrase_repeat(book, part, book_argument(book, repeat, 1),
                         book_argument(book, repeat, 2));
}

static phrase escape_automaton(struct phrasebook *book, struct journey journey)
{
    const struct automaton *original = &book->automata.items[journey.automaton];
    if (!phrasebook_spend(book, automaton_bytes(original) / 64))
        return NO_TEXT;
    struct automaton copy = automaton_copy(original);
    copy.reads = READS_ESCAPED;
    for (size_t i = 0; i < copy.labels.count; i++)
        copy.labels.items[i] = escape(book, copy.labels.items[i]);
    journey.automaton = (int32_t)book->automata.count;
    array_push(&book->automata, copy);
    return automaton_phrase(book, journey);
}

static phrase escape_anew(struct phrasebook *book, phrase characters)
{
    switch (book_kind(book, characters)) {
    case PHRASE_CHARACTER:
        return escape_set(book, characters);
    case PHRASE_SEQUENCE:
        return escape_sequence(book, characters);
    case PHRASE_CHOICE:
        return escape_choice(book, characters);
    case PHRASE_REPEAT:
        return escape_repeat(book, characters);
    case PHRASE_AUTOMATON:
        return escape_automaton(book, book_journey(book, characters));
    default:
        return characters;
    }
}

static phrase escape(struct phrasebook *book, phrase characters)
{
    if (!book_facts(book, characters)->escaped && !book_failed(book)) {
        const phrase escaped = escape_anew(book, characters);
        book_facts(book, characters)->escaped = escaped;
    }
    return book_facts(book, characters)->escaped;
}

phrase phrase_escape_json(struct phrasebook *book, phrase characters)
{
    return book_check_characters(book, characters) ? escape(book, characters) : NO_TEXT;
}
