/* Gives anchors and look-aheads their meaning. A term is turned into a phrase together with all
 * that follows it, from right to left, so each of them is a condition on a phrase that is known. */
#include "text/grammar/regex.h"

#include "text/grammar/characters.h"
#include "text/grammar/regex_tree.h"

/* The texts that may follow a place, if that is the very start, and if it is not. */
struct sequel {
    phrase at_start, later;
};

static struct sequel precede(struct phrasebook *book, const struct term *term,
                             struct sequel sequel);

static phrase any_text(struct phrasebook *book)
{
    return phrase_repeat(book, characters_all(book), 0, UNBOUNDED);
}

static struct sequel anywhere(phrase texts)
{
    return (struct sequel){texts, texts};
}

/* An operation on both halves, which are mostly the same. */
static struct sequel combine(struct phrasebook *book, struct sequel a, struct sequel b,
                             phrase (*operation)(struct phrasebook *, phrase, phrase))
{
    struct sequel result = anywhere(operation(book, a.at_start, b.at_start));
    if (a.later != a.at_start || b.later != b.at_start)
        result.later = operation(book, a.later, b.later);
    return result;
}

static phrase either(struct phrasebook *book, phrase a, phrase b)
{
    return CHOICE(book, a, b);
}

/* Those of `texts` that are `text`. */
static phrase only(struct phrasebook *book, phrase texts, struct str text)
{
    return phrase_matches(book, texts, text) ? phrase_text(book, text) : NO_TEXT;
}

static struct sequel keep_only(struct phrasebook *book, struct sequel sequel, struct str text)
{
    sequel.at_start = only(book, sequel.at_start, text);
    sequel.later = only(book, sequel.later, text);
    return sequel;
}

static struct sequel precede_plain(struct phrasebook *book, phrase plain, struct sequel sequel)
{
    struct sequel result = anywhere(SEQUENCE(book, plain, sequel.later));
    if (sequel.at_start == sequel.later || !phrase_matches(book, plain, STR("")))
        return result;
    const phrase some = sequel.later == NO_TEXT ? NO_TEXT : phrase_except(book, plain, EMPTY_TEXT);
    result.at_start = CHOICE(book, sequel.at_start, SEQUENCE(book, some, sequel.later));
    return result;
}

static struct sequel precede_maybe(struct phrasebook *book, const struct term *term,
                                   struct sequel sequel, struct sequel otherwise)
{
    return combine(book, precede(book, term, sequel), otherwise, either);
}

static struct sequel precede_repeat(struct phrasebook *book, const struct term *repeat,
                                    struct sequel end)
{
    const struct term *part = repeat->parts;
    const struct bounds bounds = repeat->bounds;
    const int32_t optional = bounds.most == UNBOUNDED ? UNBOUNDED : bounds.most - bounds.least;
    struct sequel sequel = end;
    if (part->looks_ahead || optional == 0 || optional == 1) {
        for (int32_t i = 0; i < optional && phrasebook_spend(book, 1); i++)
            sequel = precede_maybe(book, part, sequel, end);
    } else {
        /* Of the rounds that match something, only the first and the last can meet an anchor. */
        const int32_t between = optional == UNBOUNDED ? UNBOUNDED : optional - 2;
        sequel = precede(book, part, end);
        sequel = precede_plain(book, phrase_repeat(book, part->plain, 0, between), sequel);
        sequel = precede_maybe(book, part, combine(book, sequel, end, either), end);
    }
    for (int32_t i = 0; i < bounds.least && phrasebook_spend(book, 1); i++)
        sequel = precede(book, part, sequel);
    return sequel;
}

static struct sequel precede_choice(struct phrasebook *book, const struct term *choice,
                                    struct sequel sequel)
{
    phrase_list at_start = {0}, later = {0};
    for (size_t i = 0; i < choice->count; i++) {
        const struct sequel part = precede(book, &choice->parts[i], sequel);
        array_push(&at_start, part.at_start);
        array_push(&later, part.later);
    }
    sequel.at_start = phrase_choice(book, at_start.items, at_start.count);
    sequel.later = phrase_choice(book, later.items, later.count);
    array_free(&at_start);
    array_free(&later);
    return sequel;
}

static struct sequel precede(struct phrasebook *book, const struct term *term, struct sequel sequel)
{
    if (!phrasebook_spend(book, 1))
        return anywhere(NO_TEXT);
    switch (term->kind) {
    case TERM_PLAIN:
        return precede_plain(book, term->plain, sequel);
    case TERM_START:
        return (struct sequel){sequel.at_start, NO_TEXT};
    case TERM_END:
        return keep_only(book, sequel, STR(""));
    case TERM_LAST_LINE_END: {
        const struct sequel at_end = keep_only(book, sequel, STR(""));
        return combine(book, at_end, keep_only(book, sequel, STR("\n")), either);
    }
    case TERM_AHEAD:
    case TERM_NOT_AHEAD:
        return combine(book, sequel, precede(book, term->parts, anywhere(any_text(book))),
                       term->kind == TERM_AHEAD ? phrase_both : phrase_except);
    case TERM_SEQUENCE:
        for (size_t i = term->count; i-- > 0;)
            sequel = precede(book, &term->parts[i], sequel);
        return sequel;
    case TERM_CHOICE:
        return precede_choice(book, term, sequel);
    default:
        return precede_repeat(book, term, sequel);
    }
}

static struct sequel read_pattern(struct phrasebook *book, struct str pattern,
                                  struct regex_mode mode, phrase after)
{
    struct arena arena = {0};
    const struct term term = regex_parse(book, &arena, pattern, mode);
    const struct sequel sequel = precede(book, &term, anywhere(after));
    arena_free(&arena);
    return sequel;
}

static phrase search(struct phrasebook *book, struct str pattern, struct regex_mode mode)
{
    const phrase any = any_text(book);
    const struct sequel found = read_pattern(book, pattern, mode, any);
    if (found.at_start == found.later)
        return SEQUENCE(book, any, found.later);
    const phrase one = characters_all(book);
    return CHOICE(book, found.at_start, SEQUENCE(book, one, any, found.later));
}

phrase regex_whole(struct phrasebook *book, struct str pattern)
{
    return read_pattern(book, pattern, (struct regex_mode){0}, EMPTY_TEXT).at_start;
}

phrase regex_within(struct phrasebook *book, struct str pattern)
{
    return search(book, pattern, (struct regex_mode){0});
}

phrase regex_maybe_within(struct phrasebook *book, struct str pattern)
{
    return search(book, pattern, (struct regex_mode){.is_generous = true});
}
