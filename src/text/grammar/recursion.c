/* Rules: which of them can end, and the removal of left recursion. */
#include "text/grammar/recursion.h"

#include "text/grammar/book.h"
#include "text/grammar/characters.h"

static bool is_nullable(const struct phrasebook *book, phrase of)
{
    return book_facts(book, of)->is_nullable;
}

static bool is_productive(const struct phrasebook *book, phrase of)
{
    return book_facts(book, of)->is_productive;
}

/* Passes what is known of a part on to a phrase that has it. True if that is news. */
static bool inherit(struct phrasebook *book, phrase whole, phrase part)
{
    struct phrase_facts given = *book_facts(book, part);
    if (book_kind(book, whole) == PHRASE_SEQUENCE) {
        const phrase head = book_argument(book, whole, 0), tail = book_argument(book, whole, 1);
        given.is_nullable = is_nullable(book, head) && is_nullable(book, tail);
        given.is_productive = is_productive(book, head) && is_productive(book, tail);
    }
    struct phrase_facts *facts = book_facts(book, whole);
    const bool is_news =
        given.is_nullable > facts->is_nullable || given.is_productive > facts->is_productive;
    facts->is_nullable |= given.is_nullable;
    facts->is_productive |= given.is_productive;
    return is_news;
}

void recursion_settle(struct phrasebook *book)
{
    if (book->rule_count == 0)
        return;
    struct use {
        phrase whole;
        int32_t earlier; /* the uses of a part are a list, which ends with 0 */
    };
    ARRAY(struct use) uses = {0};
    array_push(&uses, (struct use){0});
    int32_t *latest = memory_alloc(book->facts.count, sizeof *latest);
    phrase_list news = {0};

    for (phrase whole = 0; (size_t)whole < book->facts.count; whole++) {
        if (book_facts(book, whole)->is_characters || book_kind(book, whole) == PHRASE_AUTOMATON)
            continue;
        const struct words parts = book_parts(book, whole);
        for (size_t i = 0; i < parts.count; i++) {
            array_push(&uses, (struct use){whole, latest[parts.items[i]]});
            latest[parts.items[i]] = (int32_t)uses.count - 1;
            if (inherit(book, whole, parts.items[i]))
                array_push(&news, whole);
        }
    }
    while (news.count > 0) {
        const phrase part = news.items[--news.count];
        for (int32_t at = latest[part]; at; at = uses.items[at].earlier) {
            if (inherit(book, uses.items[at].whole, part))
                array_push(&news, uses.items[at].whole);
        }
    }
    array_free(&news);
    array_free(&uses);
    free(latest);
}

enum mark {
    UNSEEN,
    OPEN,      /* the search is within it */
    ORDERED,   /* it can begin with no cycle */
    CYCLIC,    /* it can */
    REWRITTEN, /* a rule that could */
};

struct visit {
    phrase phrase;
    uint32_t next_part;
    bool is_cyclic;
};

struct search {
    struct phrasebook *book;
    ARRAY(uint8_t) marks; /* [phrases] */
    ARRAY(struct visit) path;
    phrase_list later; /* tails, which begin nothing that has been seen */
    phrase_list *order;
    phrase_list cyclic_rules;
};

static uint8_t *mark_of(struct search *search, phrase of)
{
    while (search->marks.count <= (size_t)of)
        array_push(&search->marks, UNSEEN);
    return &search->marks.items[of];
}

static void enter(struct search *search, phrase entered)
{
    struct phrasebook *book = search->book;
    if (*mark_of(search, entered) != UNSEEN || !is_productive(book, entered))
        return;
    if (book_kind(book, entered) == PHRASE_CHARACTER && !book_facts(book, entered)->body) {
        const phrase bytes = characters_spell(book, entered);
        book_facts(book, entered)->body = bytes;
    }
    *mark_of(search, entered) = OPEN;
    array_push(&search->path, (struct visit){entered});
}

static void leave(struct search *search)
{
    const struct visit visit = search->path.items[--search->path.count];
    *mark_of(search, visit.phrase) = visit.is_cyclic ? CYCLIC : ORDERED;
    array_push(search->order, visit.phrase);
    if (visit.is_cyclic && book_kind(search->book, visit.phrase) == PHRASE_RULE)
        array_push(&search->cyclic_rules, visit.phrase);
    if (visit.is_cyclic && search->path.count > 0)
        array_last(&search->path).is_cyclic = true;
}

/* Goes on to the next part of the phrase at the end of the path. */
static void advance(struct search *search)
{
    struct visit *visit = &array_last(&search->path);
    const struct words parts = book_parts(search->book, visit->phrase);
    if (visit->next_part == parts.count) {
        leave(search);
        return;
    }
    const phrase part = parts.items[visit->next_part++];
    if (book_kind(search->book, visit->phrase) == PHRASE_SEQUENCE && visit->next_part == 2 &&
        !is_nullable(search->book, parts.items[0])) {
        array_push(&search->later, part);
        return;
    }
    visit->is_cyclic |= *mark_of(search, part) == OPEN || *mark_of(search, part) == CYCLIC;
    enter(search, part);
}

static void search_from(struct search *search, phrase root)
{
    search->marks.count = search->order->count = search->cyclic_rules.count = 0;
    array_push(&search->later, root);
    while (search->later.count > 0) {
        enter(search, search->later.items[--search->later.count]);
        while (search->path.count > 0)
            advance(search);
    }
}

/* A phrase's texts other than the empty one, told apart by whether they begin with a given rule:
 * they are that rule followed by `after`, or else `other`. */
struct split {
    phrase after, other;
};

struct splitter {
    struct search *search;
    phrase rule;
    struct interner seen;
    ARRAY(struct split) splits; /* [seen] */
};

static struct split split(struct splitter *splitter, phrase whole, int depth);

static struct split followed_by(struct phrasebook *book, struct split start, phrase tail)
{
    start.after = book_pair(book, start.after, tail);
    start.other = book_pair(book, start.other, tail);
    return start;
}

static struct split split_parts(struct splitter *splitter, phrase whole, int depth)
{
    struct phrasebook *book = splitter->search->book;
    const enum phrase_kind kind = book_kind(book, whole);
    phrase_list afters = {0}, others = {0};
    for (size_t i = 0; i < book_parts(book, whole).count; i++) {
        const phrase part = book_parts(book, whole).items[i];
        struct split found = split(splitter, part, depth + 1);
        if (kind == PHRASE_REPEAT)
            found = followed_by(book, found, book_repeat_rest(book, whole));
        if (kind == PHRASE_SEQUENCE && i == 0)
            found = followed_by(book, found, book_argument(book, whole, 1));
        array_push(&afters, found.after);
        array_push(&others, found.other);
        if (kind == PHRASE_SEQUENCE && !is_nullable(book, part))
            break;
    }
    struct split all = {.after = book_choice(book, &afters)};
    all.other = book_choice(book, &others);
    array_free(&afters);
    array_free(&others);
    return all;
}

static struct split split(struct splitter *splitter, phrase whole, int depth)
{
    struct phrasebook *book = splitter->search->book;
    if (!is_productive(book, whole) || !phrasebook_spend(book, 1) || !book_check_depth(book, depth))
        return (struct split){NO_TEXT, NO_TEXT};
    if (whole == splitter->rule)
        return (struct split){EMPTY_TEXT, NO_TEXT};

    const size_t number = interner_add(&splitter->seen, WORDS(whole));
    if (number < splitter->splits.count)
        return splitter->splits.items[number];
    array_push(&splitter->splits, (struct split){0});

    /* A rule that is still to be rewritten will deal with the cycles through it in its turn. */
    const enum mark mark = *mark_of(splitter->search, whole);
    struct split found = {NO_TEXT};
    if (mark != ORDERED && !(mark == CYCLIC && book_kind(book, whole) == PHRASE_RULE))
        found = split_parts(splitter, whole, depth);
    if (found.after == NO_TEXT && whole != EMPTY_TEXT)
        found.other =
            is_nullable(book, whole) ? book_add(book, PHRASE_NONEMPTY, WORDS(whole)) : whole;
    splitter->splits.items[number] = found;
    return found;
}

/* By Arden's lemma, "rule = rule after | other" is "rule = other after*". */
static void rewrite(struct search *search, phrase rule)
{
    struct phrasebook *book = search->book;
    struct splitter splitter = {search, rule};
    const struct split found = split(&splitter, book_facts(book, rule)->body, 0);
    interner_free(&splitter.seen);
    array_free(&splitter.splits);

    *mark_of(search, rule) = REWRITTEN;
    if (found.after == NO_TEXT)
        return;
    const phrase texts =
        book_pair(book, found.other, phrase_repeat(book, found.after, 0, UNBOUNDED));
    phrase_define(book, rule, CHOICE(book, texts, is_nullable(book, rule) ? EMPTY_TEXT : NO_TEXT));
}

void recursion_order(struct phrasebook *book, phrase root, phrase_list *order)
{
    struct search search = {book, .order = order};
    search_from(&search, root);
    if (search.cyclic_rules.count > 0) {
        for (size_t i = 0; i < search.cyclic_rules.count; i++)
            rewrite(&search, search.cyclic_rules.items[i]);
        search_from(&search, root);
    }
    array_free(&search.marks);
    array_free(&search.path);
    array_free(&search.later);
    array_free(&search.cyclic_rules);
}
