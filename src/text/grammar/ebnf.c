/* Reads GBNF and Lark by recursive descent. A rule ends where the next begins. */
#include "text/grammar/ebnf.h"

#include "text/grammar/characters.h"
#include "text/grammar/interner.h"
#include "text/grammar/regex.h"
#include "text/grammar/scanner.h"
#include "text/grammar/unicode.h"

#define NAME_ARGS(name) (int)MIN_OF((name).size, 64), (name).data

struct rule {
    struct str name; /* where it is first named */
    phrase phrase;
    bool is_defined;
};

struct reader {
    struct scanner scanner;
    bool is_lark;
    struct interner names;
    ARRAY(struct rule) rules; /* [names] */
};

static phrase read_choice(struct reader *reader);

static void skip_space(struct scanner *scanner)
{
    scanner_take_any(scanner, " \t\r\n");
    while (scanner_sees(scanner, "#") || scanner_sees(scanner, "//")) {
        while (scanner_peek(scanner) != END_OF_SOURCE && scanner_peek(scanner) != '\n' &&
               scanner_peek(scanner) != '\r')
            scanner->at++;
        phrasebook_spend(scanner->book, 1);
        scanner_take_any(scanner, " \t\r\n");
    }
}

static struct str take_name(struct scanner *scanner)
{
    const size_t start = scanner->at;
    if (scanner_take_any(scanner, LETTERS "_").size > 0)
        scanner_take_any(scanner, LETTERS DIGITS "_-.");
    return str_slice(scanner->source, start, scanner->at);
}

/* Valid until the next call. */
static struct rule *find_rule(struct reader *reader, struct str name)
{
    int_array letters = {0};
    for (size_t i = 0; i < name.size; i++)
        array_push(&letters, (uint8_t)name.data[i]);
    const size_t number = interner_add(&reader->names, WORDS_OF(&letters));
    array_free(&letters);
    if (number == reader->rules.count)
        array_push(&reader->rules, (struct rule){name, phrase_rule(reader->scanner.book)});
    return &reader->rules.items[number];
}

struct heading {
    struct str name; /* empty if no rule begins here */
    bool is_lark;
};

/* Takes "name ::=", or "name:". Lark's marks before a name only shape its parse trees. */
static struct heading take_heading(struct scanner *scanner)
{
    struct scanner ahead = *scanner;
    const bool is_marked = scanner_take(&ahead, "?") || scanner_take(&ahead, "!");
    struct heading heading = {take_name(&ahead)};
    skip_space(&ahead);
    heading.is_lark = is_marked || !scanner_take(&ahead, "::=");
    if (heading.name.size == 0 || (heading.is_lark && !scanner_take(&ahead, ":")))
        return (struct heading){0};
    *scanner = ahead;
    return heading;
}

static bool sees_heading(struct scanner ahead)
{
    return take_heading(&ahead).name.size > 0;
}

static bool is_within(const struct scanner *scanner, int closing)
{
    const int next = scanner_peek(scanner);
    return next != END_OF_SOURCE && next != closing && next != '\n' && next != '\r';
}

static void take_string(struct scanner *scanner, int_array *characters)
{
    const size_t start = scanner->at;
    const int32_t quote = scanner_next(scanner);
    while (is_within(scanner, quote))
        array_push(characters, scanner_literal(scanner));
    if (scanner_next(scanner) != quote || (quote != '"' && quote != '\''))
        scanner_fail(scanner, start, ERROR_MALFORMED, "no quote closes the string");
}

/* Lark's "a".."z", of which the first string and the dots are taken. */
static phrase read_string_range(struct scanner *scanner, size_t start, int_array *ends)
{
    const size_t first_size = ends->count;
    skip_space(scanner);
    take_string(scanner, ends);
    if (first_size == 1 && ends->count == 2 && ends->items[0] <= ends->items[1])
        return characters_between(scanner->book, ends->items[0], ends->items[1]);
    scanner_fail(scanner, start, ERROR_MALFORMED, "a range needs two characters in order");
    return NO_TEXT;
}

static phrase read_string(struct reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    const size_t start = scanner->at;
    int_array parts = {0};
    take_string(scanner, &parts);

    struct scanner ahead = *scanner;
    const bool ignores_case = reader->is_lark && str_equal(take_name(&ahead), STR("i"));
    if (ignores_case)
        *scanner = ahead;
    skip_space(scanner);

    phrase string;
    if (reader->is_lark && scanner_take(scanner, "..")) {
        string = read_string_range(scanner, start, &parts);
    } else {
        for (size_t i = 0; i < parts.count; i++) {
            const phrase set = characters_between(scanner->book, parts.items[i], parts.items[i]);
            parts.items[i] =
                ignores_case ? unicode_ignore_case(scanner->book, set, CASE_MUTUAL) : set;
        }
        string = phrase_sequence(scanner->book, parts.items, parts.count);
    }
    array_free(&parts);
    return string;
}

static phrase read_class(struct scanner *scanner)
{
    const size_t start = scanner->at++;
    const bool is_negated = scanner_take(scanner, "^");
    range_list ranges = {0};
    while (is_within(scanner, ']')) {
        const size_t range_start = scanner->at;
        struct character_range range = {scanner_literal(scanner)};
        const bool has_last = !scanner_sees(scanner, "-]") && scanner_take(scanner, "-");
        range.last = has_last ? scanner_literal(scanner) : range.first;
        if (range.last < range.first)
            scanner_fail(scanner, range_start, ERROR_MALFORMED, "a range in the wrong order");
        array_push(&ranges, range);
    }
    if (!scanner_take(scanner, "]"))
        scanner_fail(scanner, start, ERROR_MALFORMED, "no ] closes the class");

    struct phrasebook *book = scanner->book;
    const phrase set = phrase_character(book, ranges.items, ranges.count);
    array_free(&ranges);
    return is_negated ? characters_except(book, characters_all(book), set) : set;
}

/* Lark's /pattern/flags. */
static phrase read_regex(struct scanner *scanner)
{
    const size_t start = scanner->at++;
    while (is_within(scanner, '/')) {
        scanner_take(scanner, "\\");
        scanner_next(scanner);
    }
    const struct str pattern = str_slice(scanner->source, start + 1, scanner->at);
    if (!scanner_take(scanner, "/")) {
        scanner_fail(scanner, start, ERROR_MALFORMED, "no / closes the pattern");
        return NO_TEXT;
    }
    const struct str flags = scanner_take_any(scanner, "imslux");

    struct buffer flagged = {0};
    if (flags.size > 0)
        buffer_format(&flagged, "(?%.*s)", STR_ARGS(flags));
    buffer_append(&flagged, pattern);
    const phrase texts = regex_whole(scanner->book, buffer_str(&flagged));
    buffer_free(&flagged);

    struct error *error = phrasebook_error(scanner->book);
    const struct error cause = *error;
    if (cause.kind != ERROR_NONE) {
        *error = (struct error){0};
        scanner_fail(scanner, start, cause.kind, "%s", cause.message);
    }
    return texts;
}

static phrase read_group(struct reader *reader, const char *closing)
{
    const size_t start = reader->scanner.at++;
    /* XGrammar's "(= ...)" says what follows a rule, which speeds up its masks and matches nothing.
     */
    const bool is_hint = !reader->is_lark && scanner_take(&reader->scanner, "=");
    scanner_open(&reader->scanner, start);
    const phrase inside = read_choice(reader);
    scanner_close(&reader->scanner, start, closing);
    return is_hint ? EMPTY_TEXT : inside;
}

/* In Lark, brackets hold something optional. vLLM also lets classes such as [0-9] through. */
static bool sees_class(const struct reader *reader)
{
    struct scanner ahead = reader->scanner;
    return scanner_take(&ahead, "[") &&
           (!reader->is_lark || scanner_take_any(&ahead, DIGITS "^").size > 0);
}

static void refuse_character(struct scanner *scanner)
{
    const size_t start = scanner->at;
    if (scanner_take(scanner, "%")) {
        const struct str name = take_name(scanner);
        scanner_fail(scanner, start, ERROR_UNSUPPORTED, "%%%.*s is not supported", NAME_ARGS(name));
        return;
    }
    scanner_next(scanner);
    const struct str character = str_slice(scanner->source, start, scanner->at);
    scanner_fail(scanner, start, ERROR_MALFORMED, "an unexpected %.*s", STR_ARGS(character));
}

static phrase read_atom(struct reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    const int next = scanner_peek(scanner);
    if (next == '"' || next == '\'')
        return read_string(reader);
    if (sees_class(reader))
        return read_class(scanner);
    if (next == '(')
        return read_group(reader, ")");
    if (next == '[')
        return phrase_optional(scanner->book, read_group(reader, "]"));
    if (next == '/' && reader->is_lark)
        return read_regex(scanner);
    if (!reader->is_lark && scanner_take(scanner, "."))
        return characters_all(scanner->book);

    const struct str name = take_name(scanner);
    if (name.size > 0)
        return find_rule(reader, name)->phrase;
    refuse_character(scanner);
    return NO_TEXT;
}

/* Lark's "~ 3" and "~ 3..5". */
static bool take_tilde(struct scanner *scanner, struct bounds *bounds)
{
    const size_t start = scanner->at;
    if (!scanner_take(scanner, "~"))
        return false;
    skip_space(scanner);
    bounds->least = bounds->most = scanner_count(scanner, UNBOUNDED);
    skip_space(scanner);
    if (scanner_take(scanner, "..")) {
        skip_space(scanner);
        bounds->most = scanner_count(scanner, UNBOUNDED);
    }
    if (bounds->least != UNBOUNDED && bounds->least <= bounds->most)
        return true;
    scanner_fail(scanner, start, ERROR_MALFORMED, "~ needs a count, or two in order");
    return false;
}

static phrase read_repeat(struct reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    phrase part = read_atom(reader);
    skip_space(scanner);
    struct bounds bounds;
    while (!sees_heading(*scanner) && (scanner_quantifier(scanner, " \t", &bounds) ||
                                       (reader->is_lark && take_tilde(scanner, &bounds)))) {
        part = phrase_repeat(scanner->book, part, bounds.least, bounds.most);
        skip_space(scanner);
    }
    return part;
}

static bool sees_atom(const struct scanner *scanner)
{
    const int next = scanner_peek(scanner);
    return next != END_OF_SOURCE && next != '|' && next != ')' && next != ']' &&
           !scanner_sees(scanner, "->") && !sees_heading(*scanner);
}

static phrase read_sequence(struct reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    phrase_list parts = {0};
    skip_space(scanner);
    while (phrasebook_spend(scanner->book, 2) && sees_atom(scanner))
        array_push(&parts, read_repeat(reader));
    const phrase sequence = phrase_sequence(scanner->book, parts.items, parts.count);
    array_free(&parts);

    /* Lark's "-> alias" only names a node of its parse trees. */
    if (reader->is_lark && scanner_take(scanner, "->")) {
        skip_space(scanner);
        take_name(scanner);
        skip_space(scanner);
    }
    return sequence;
}

static phrase read_choice(struct reader *reader)
{
    phrase_list parts = {0};
    do
        array_push(&parts, read_sequence(reader));
    while (scanner_take(&reader->scanner, "|"));
    const phrase choice = phrase_choice(reader->scanner.book, parts.items, parts.count);
    array_free(&parts);
    return choice;
}

static void read_rule(struct reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    const size_t start = scanner->at;
    const struct heading heading = take_heading(scanner);
    if (heading.name.size == 0) {
        if (reader->rules.count == 0 && !scanner_sees(scanner, "%"))
            scanner_fail(scanner, start, ERROR_MALFORMED,
                         "a rule must begin with its name and ::=");
        refuse_character(scanner);
        return;
    }
    if (reader->rules.count == 0)
        reader->is_lark = heading.is_lark;
    if (heading.is_lark != reader->is_lark)
        scanner_fail(scanner, start, ERROR_MALFORMED, "rules with ::= and with : are mixed");
    if (reader->is_lark && memchr(heading.name.data, '.', heading.name.size))
        scanner_fail(scanner, start, ERROR_UNSUPPORTED, "a rule's priority is not supported");

    struct rule *rule = find_rule(reader, heading.name);
    if (rule->is_defined)
        scanner_fail(scanner, start, ERROR_INVALID, "the rule %.*s is defined twice",
                     NAME_ARGS(heading.name));
    rule->is_defined = true;
    const phrase defined = rule->phrase;
    phrase_define(scanner->book, defined, read_choice(reader));
}

static phrase find_root(struct reader *reader)
{
    struct scanner *scanner = &reader->scanner;
    for (size_t i = 0; i < reader->rules.count; i++) {
        const struct rule *rule = &reader->rules.items[i];
        if (!rule->is_defined)
            scanner_fail(scanner, rule->name.data - scanner->source.data, ERROR_INVALID,
                         "the rule %.*s is not defined", NAME_ARGS(rule->name));
    }
    const struct rule *root = find_rule(reader, reader->is_lark ? STR("start") : STR("root"));
    if (root->is_defined)
        return root->phrase;
    if (reader->is_lark)
        return reader->rules.items[0].phrase;
    error_set(phrasebook_error(scanner->book), ERROR_INVALID, "the grammar has no rule named root");
    return NO_TEXT;
}

phrase ebnf_read(struct phrasebook *book, struct str source)
{
    struct reader reader = {{book, source, .has_lines = true}};
    scanner_take(&reader.scanner, "\xEF\xBB\xBF");
    skip_space(&reader.scanner);
    while (scanner_peek(&reader.scanner) != END_OF_SOURCE)
        read_rule(&reader);
    const phrase root = find_root(&reader);
    interner_free(&reader.names);
    array_free(&reader.rules);
    return phrasebook_spend(book, 0) ? root : NO_TEXT;
}
