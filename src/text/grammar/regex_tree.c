/* Parses a regular expression by recursive descent. */
#include "text/grammar/regex_tree.h"

struct parser {
    struct scanner scanner;
    struct arena *arena;
    struct shorthands shorthands;
    struct regex_mode mode;
};

typedef ARRAY(struct term) term_list;

static const struct {
    const char *opening, *name;
} refusals[] = {
    {"(?<=", "a look-behind"},   {"(?<!", "a look-behind"},    {"(?>", "an atomic group"},
    {"(?(", "a conditional"},    {"(?P=", "a back reference"}, {"\\k", "a back reference"},
    {"\\1", "a back reference"}, {"\\2", "a back reference"},  {"\\3", "a back reference"},
    {"\\4", "a back reference"}, {"\\5", "a back reference"},  {"\\6", "a back reference"},
    {"\\7", "a back reference"}, {"\\8", "a back reference"},  {"\\9", "a back reference"},
    {"\\b", "a word boundary"},  {"\\B", "a word boundary"},
};

static const struct {
    const char *spelling;
    enum term_kind kind;
} anchors[] = {
    {"^", TERM_START}, {"\\A", TERM_START}, {"$", TERM_LAST_LINE_END},
    {"\\Z", TERM_END}, {"\\z", TERM_END},
};

static struct term parse_choice(struct parser *parser);

/* Gives `term` its parts, unless they are all plain, and so is it. */
static struct term with_parts(struct parser *parser, struct term term, const struct term *parts,
                              size_t count)
{
    bool is_plain = !term.looks_ahead;
    for (size_t i = 0; i < count; i++) {
        is_plain &= parts[i].kind == TERM_PLAIN;
        term.looks_ahead |= parts[i].looks_ahead;
    }
    if (is_plain)
        return (struct term){TERM_PLAIN, term.plain};
    term.parts =
        memcpy(arena_alloc(parser->arena, count, sizeof *parts), parts, count * sizeof *parts);
    term.count = count;
    return term;
}

/* Frees the list. */
static struct term join(struct parser *parser, enum term_kind kind, term_list *parts)
{
    phrase_list plains = {0};
    for (size_t i = 0; i < parts->count; i++)
        array_push(&plains, parts->items[i].plain);
    struct phrasebook *book = parser->scanner.book;
    const phrase plain = kind == TERM_CHOICE ? phrase_choice(book, plains.items, plains.count)
                                             : phrase_sequence(book, plains.items, plains.count);
    const struct term term =
        with_parts(parser, (struct term){kind, plain}, parts->items, parts->count);
    array_free(&plains);
    array_free(parts);
    return term;
}

/* As in "(?i)" or "(?s-i:". */
static void parse_flags(struct parser *parser, size_t start)
{
    const struct str flags = scanner_take_any(&parser->scanner, LETTERS "-");
    bool is_on = true;
    for (size_t i = 0; i < flags.size; i++) {
        if (flags.data[i] == '-')
            is_on = false;
        else if (flags.data[i] == 'i')
            parser->mode.ignores_case = is_on;
        else if (flags.data[i] == 's')
            parser->mode.dot_is_all = is_on;
        else if (flags.data[i] != 'u')
            scanner_fail(&parser->scanner, start, ERROR_UNSUPPORTED,
                         "the flag (?%c) is not supported", flags.data[i]);
    }
}

static struct term parse_group(struct parser *parser, size_t start)
{
    struct scanner *scanner = &parser->scanner;
    const struct regex_mode outer = parser->mode;
    struct term group = {TERM_SEQUENCE};
    if (scanner_take(scanner, "?=")) {
        group = (struct term){TERM_AHEAD, .looks_ahead = true};
    } else if (scanner_take(scanner, "?!")) {
        group = (struct term){TERM_NOT_AHEAD, .looks_ahead = true};
        parser->mode.is_generous = !outer.is_generous;
    } else if (scanner_take(scanner, "?P<") || scanner_take(scanner, "?<")) {
        if (scanner_take_any(scanner, LETTERS DIGITS "_$").size == 0 || !scanner_take(scanner, ">"))
            scanner_fail(scanner, start, ERROR_MALFORMED, "a bad name for a group");
    } else if (scanner_take(scanner, "?")) {
        parse_flags(parser, start);
        if (scanner_take(scanner, ")"))
            return (struct term){TERM_PLAIN, EMPTY_TEXT};
        if (!scanner_take(scanner, ":"))
            scanner_fail(scanner, start, ERROR_UNSUPPORTED, "this kind of group is not supported");
    }

    scanner_open(scanner, start);
    const struct term inside = parse_choice(parser);
    scanner_close(scanner, start, ")");
    parser->mode = outer;
    return group.looks_ahead ? with_parts(parser, group, &inside, 1) : inside;
}

static struct term parse_atom(struct parser *parser)
{
    struct scanner *scanner = &parser->scanner;
    const size_t start = scanner->at;
    const bool may_be_refused = scanner_sees(scanner, "(?") || scanner_sees(scanner, "\\");
    for (size_t i = 0; may_be_refused && i < COUNT_OF(refusals); i++) {
        if (scanner_sees(scanner, refusals[i].opening))
            scanner_fail(scanner, start, ERROR_UNSUPPORTED, "%s is not supported",
                         refusals[i].name);
    }
    for (size_t i = 0; i < COUNT_OF(anchors); i++) {
        if (!scanner_take(scanner, anchors[i].spelling))
            continue;
        const bool is_strict = anchors[i].kind == TERM_LAST_LINE_END && !parser->mode.is_generous;
        return (struct term){is_strict ? TERM_END : anchors[i].kind};
    }
    if (scanner_quantifier(scanner, "", &(struct bounds){0}))
        scanner_fail(scanner, start, ERROR_MALFORMED, "nothing to repeat");
    if (scanner_take(scanner, "("))
        return parse_group(parser, start);
    return (struct term){TERM_PLAIN, regex_read_set(scanner, &parser->shorthands, parser->mode)};
}

static struct term parse_repeat(struct parser *parser)
{
    struct scanner *scanner = &parser->scanner;
    const struct term atom = parse_atom(parser);
    const size_t start = scanner->at;
    struct term repeat = {TERM_REPEAT};
    if (!scanner_quantifier(scanner, "", &repeat.bounds))
        return atom;

    /* Laziness changes which match is found, but not whether there is one. */
    if (!scanner_take(scanner, "?") && scanner_sees(scanner, "+"))
        scanner_fail(scanner, start, ERROR_UNSUPPORTED, "a possessive quantifier is not supported");
    if (atom.looks_ahead && repeat.bounds.most == UNBOUNDED)
        scanner_fail(scanner, start, ERROR_UNSUPPORTED,
                     "a look-ahead that repeats without limit is not supported");
    repeat.plain =
        phrase_repeat(scanner->book, atom.plain, repeat.bounds.least, repeat.bounds.most);
    return with_parts(parser, repeat, &atom, 1);
}

static struct term parse_sequence(struct parser *parser)
{
    struct scanner *scanner = &parser->scanner;
    term_list parts = {0};
    while (scanner_peek(scanner) != END_OF_SOURCE && scanner_peek(scanner) != '|' &&
           scanner_peek(scanner) != ')' && phrasebook_spend(scanner->book, 2))
        array_push(&parts, parse_repeat(parser));
    return join(parser, TERM_SEQUENCE, &parts);
}

static struct term parse_choice(struct parser *parser)
{
    term_list parts = {0};
    do
        array_push(&parts, parse_sequence(parser));
    while (scanner_take(&parser->scanner, "|") && phrasebook_spend(parser->scanner.book, 2));
    return join(parser, TERM_CHOICE, &parts);
}

struct term regex_parse(struct phrasebook *book, struct arena *arena, struct str pattern,
                        struct regex_mode mode)
{
    struct parser parser = {{book, pattern}, arena, .mode = mode};
    const struct term term = parse_choice(&parser);
    if (scanner_sees(&parser.scanner, ")"))
        scanner_fail(&parser.scanner, parser.scanner.at, ERROR_MALFORMED,
                     "a ) that closes nothing");
    return term;
}
