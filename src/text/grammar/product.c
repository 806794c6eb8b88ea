/* Intersections and differences of phrases. Both operands are followed at once by derivatives: a
 * state of the resulting automaton is the pair of phrases that are left to match. */
#include <utf8proc.h>

#include "text/grammar/book.h"
#include "text/grammar/characters.h"

/* One of `characters`, and then `rest`. */
struct opening {
    phrase characters, rest;
};

typedef ARRAY(struct opening) opening_list;

static void open_automaton(struct phrasebook *book, struct journey from, phrase after,
                           opening_list *openings)
{
    const struct automaton *automaton = &book->automata.items[from.automaton];
    struct journey to = {from.automaton, 0, count_down(from.least), count_down(from.most)};
    const int32_t end = automaton->ends.items[from.state];
    for (int32_t move = automaton_first_move(automaton, from.state); move < end; move++) {
        to.state = automaton->targets.items[move];
        const phrase rest = book_pair(book, automaton_phrase(book, to), after);
        if (rest != NO_TEXT)
            array_push(openings, (struct opening){automaton->labels.items[move], rest});
    }
}

/* Appends the ways in which `whole`, followed by `after`, begins with a character of its own. */
static void open_phrase(struct phrasebook *book, phrase whole, phrase after, opening_list *openings)
{
    while (book_kind(book, whole) == PHRASE_SEQUENCE && !book_failed(book)) {
        const phrase head = book_argument(book, whole, 0), tail = book_argument(book, whole, 1);
        open_phrase(book, head, book_pair(book, tail, after), openings);
        whole = book_facts(book, head)->is_nullable ? tail : NO_TEXT;
    }
    if (whole == NO_TEXT || !phrasebook_spend(book, 1))
        return;

    switch (book_kind(book, whole)) {
    case PHRASE_CHARACTER:
        array_push(openings, (struct opening){whole, after});
        break;
    case PHRASE_CHOICE:
        for (size_t i = 0; i < book_arguments(book, whole).count; i++)
            open_phrase(book, book_argument(book, whole, i), after, openings);
        break;
    case PHRASE_REPEAT:
        after = book_pair(book, book_repeat_rest(book, whole), after);
        open_phrase(book, book_argument(book, whole, 0), after, openings);
        break;
    case PHRASE_AUTOMATON:
        open_automaton(book, book_journey(book, whole), after, openings);
        break;
    default:
        break;
    }
}

/* What is left to match after a character. */
static phrase derive(struct phrasebook *book, const opening_list *openings, int32_t character)
{
    phrase_list rests = {0};
    for (size_t i = 0; i < openings->count; i++) {
        if (characters_have(book, openings->items[i].characters, character))
            array_push(&rests, openings->items[i].rest);
    }
    phrasebook_spend(book, openings->count / 8);
    const phrase rest = rests.count > 0 ? book_choice(book, &rests) : NO_TEXT;
    array_free(&rests);
    return rest;
}

/* Cuts the sets of `blocks` until each opening has all of a block or none. */
static void refine(struct phrasebook *book, phrase_list *blocks, const opening_list *openings)
{
    phrase_list cuts = {0};
    for (size_t i = 0; i < openings->count; i++)
        array_push(&cuts, openings->items[i].characters);
    book_sort(book, &cuts);

    for (size_t i = 0; i < cuts.count && !book_failed(book); i++) {
        const phrase cut = cuts.items[i];
        const struct character_range span = characters_span(book, cut);
        phrasebook_spend(book, blocks->count / 16);
        for (size_t j = blocks->count; j-- > 0;) {
            const phrase block = blocks->items[j];
            if (span.first == span.last && !characters_have(book, block, span.first))
                continue;
            const phrase inside = characters_both(book, block, cut);
            if (inside == NO_TEXT || inside == block)
                continue;
            blocks->items[j] = inside;
            array_push(blocks, characters_except(book, block, cut));
        }
    }
    array_free(&cuts);
}

struct product {
    struct phrasebook *book;
    bool is_difference;
    phrase any_character;
    struct interner pairs; /* [states] */
    struct automaton automaton;
    opening_list left, right;
    phrase_list blocks;
};

/* Adds a move to the state being made, or widens the one that has the same target. */
static void add_move(struct product *product, phrase characters, int32_t target)
{
    struct automaton *automaton = &product->automaton;
    const size_t first = automaton_first_move(automaton, (int32_t)automaton->accepts.count);
    phrasebook_spend(product->book, 2 + (automaton->targets.count - first) / 64);
    for (size_t move = first; move < automaton->targets.count; move++) {
        if (automaton->targets.items[move] == target) {
            phrase *label = &automaton->labels.items[move];
            *label = characters_either(product->book, *label, characters);
            return;
        }
    }
    automaton_add_move(automaton, characters, target);
}

static void add_state(struct product *product, phrase a, phrase b)
{
    struct phrasebook *book = product->book;
    product->left.count = product->right.count = product->blocks.count = 0;
    open_phrase(book, a, EMPTY_TEXT, &product->left);
    open_phrase(book, b, EMPTY_TEXT, &product->right);
    array_push(&product->blocks, product->any_character);
    refine(book, &product->blocks, &product->left);
    refine(book, &product->blocks, &product->right);

    for (size_t i = 0; i < product->blocks.count && !book_failed(book); i++) {
        const int32_t sample = characters_span(book, product->blocks.items[i]).first;
        const phrase a_rest = derive(book, &product->left, sample);
        if (a_rest == NO_TEXT)
            continue;
        const phrase b_rest = derive(book, &product->right, sample);
        if (b_rest != NO_TEXT || product->is_difference)
            add_move(product, product->blocks.items[i],
                     interner_add(&product->pairs, WORDS(a_rest, b_rest)));
    }
    const bool b_agrees = book_facts(book, b)->is_nullable != product->is_difference;
    automaton_add_state(&product->automaton, book_facts(book, a)->is_nullable && b_agrees);
}

/* Takes a product of which only the book and the operation are set. */
static phrase multiply(struct product product, phrase a, phrase b)
{
    struct phrasebook *book = product.book;
    product.any_character = characters_all(book);
    interner_add(&product.pairs, WORDS(a, b));
    for (size_t i = 0; i < interner_count(&product.pairs) && !book_failed(book); i++) {
        const int32_t *pair = interner_get(&product.pairs, (int32_t)i).items;
        add_state(&product, pair[0], pair[1]);
    }
    interner_free(&product.pairs);
    array_free(&product.left);
    array_free(&product.right);
    array_free(&product.blocks);
    const int32_t number = automaton_finish(book, &product.automaton);
    return automaton_phrase(book, (struct journey){number, .most = UNBOUNDED});
}

/* A schema asks for the same product for each of its URLs, and each tool's schema does again. */
static phrase multiply_once(struct product product, phrase a, phrase b)
{
    struct phrasebook *book = product.book;
    const int32_t number = interner_add(&book->products, WORDS(product.is_difference, a, b));
    if ((size_t)number == book->results.count)
        array_push(&book->results, multiply(product, a, b));
    return book->results.items[number];
}

struct lengths {
    int32_t least, most;
};

static void narrow(struct lengths *lengths, int32_t least, int32_t most)
{
    lengths->least = MAX_OF(lengths->least, least);
    if (most != UNBOUNDED && (lengths->most == UNBOUNDED || most < lengths->most))
        lengths->most = most;
}

/* The set of which the phrase is a repeat, or NO_TEXT. */
static phrase repeated_set(const struct phrasebook *book, phrase of)
{
    const phrase part = book_kind(book, of) == PHRASE_REPEAT ? book_argument(book, of, 0) : NO_TEXT;
    return book_kind(book, part) == PHRASE_CHARACTER ? part : NO_TEXT;
}

/* The phrase without its limits of length, where they can be told apart. They narrow `lengths`. */
static phrase take_lengths(struct phrasebook *book, phrase from, struct lengths *lengths)
{
    if (repeated_set(book, from) != NO_TEXT) {
        narrow(lengths, book_argument(book, from, 1), book_argument(book, from, 2));
        return phrase_repeat(book, repeated_set(book, from), 0, UNBOUNDED);
    }
    if (book_kind(book, from) != PHRASE_AUTOMATON)
        return from;
    const struct journey journey = book_journey(book, from);
    narrow(lengths, journey.least, journey.most);
    return automaton_phrase(book, (struct journey){journey.automaton, journey.state, 0, UNBOUNDED});
}

/* `automaton` is one without limits, or NO_TEXT. */
static phrase give_lengths(struct phrasebook *book, phrase automaton, struct lengths lengths)
{
    if (automaton == NO_TEXT)
        return NO_TEXT;
    struct journey journey = book_journey(book, automaton);
    journey.least = lengths.least;
    journey.most = lengths.most;
    return automaton_phrase(book, journey);
}

phrase phrase_both(struct phrasebook *book, phrase a, phrase b)
{
    if (!book_check_characters(book, a) || !book_check_characters(book, b))
        return NO_TEXT;
    const phrase any_text = phrase_repeat(book, characters_all(book), 0, UNBOUNDED);
    if (a == b || a == any_text || b == any_text)
        return a == any_text ? b : a;

    struct lengths lengths = {0, UNBOUNDED};
    a = take_lengths(book, a, &lengths);
    b = take_lengths(book, b, &lengths);
    if (a == NO_TEXT || b == NO_TEXT)
        return NO_TEXT;
    if (repeated_set(book, a) != NO_TEXT && repeated_set(book, b) != NO_TEXT) {
        const phrase set = characters_both(book, repeated_set(book, a), repeated_set(book, b));
        return phrase_repeat(book, set, lengths.least, lengths.most);
    }
    return give_lengths(book, multiply_once((struct product){book}, a, b), lengths);
}

phrase phrase_except(struct phrasebook *book, phrase all, phrase excepted)
{
    if (!book_check_characters(book, all) || !book_check_characters(book, excepted))
        return NO_TEXT;
    if (all == NO_TEXT || excepted == NO_TEXT)
        return all;

    struct lengths lengths = {0, UNBOUNDED};
    all = take_lengths(book, all, &lengths);
    const struct product product = {book, .is_difference = true};
    return give_lengths(book, multiply_once(product, all, excepted), lengths);
}

bool phrase_is_void(struct phrasebook *book, phrase characters)
{
    return !book_check_characters(book, characters) || characters == NO_TEXT;
}

bool phrase_matches(struct phrasebook *book, phrase characters, struct str text)
{
    opening_list openings = {0};
    phrase rest = book_check_characters(book, characters) ? characters : NO_TEXT;
    while (text.size > 0 && rest != NO_TEXT) {
        int32_t character;
        const ssize_t size = utf8proc_iterate((const uint8_t *)text.data, text.size, &character);
        if (size < 0)
            break;
        text = str_slice(text, size, text.size);
        openings.count = 0;
        open_phrase(book, rest, EMPTY_TEXT, &openings);
        rest = derive(book, &openings, character);
    }
    array_free(&openings);
    return text.size == 0 && book_facts(book, rest)->is_nullable;
}
