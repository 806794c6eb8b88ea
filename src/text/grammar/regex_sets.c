/* Reads the sets of characters in a regular expression. */
#include "text/grammar/regex_sets.h"

#include "text/grammar/characters.h"
#include "text/grammar/unicode.h"

struct readings {
    phrase ecma, python;
};

static const struct character_range ascii_word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
static const struct character_range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
static const struct character_range python_spaces[] = {{0x1C, 0x1F}, {0x85, 0x85}};
static const struct character_range common_spaces[] = {
    {'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
    {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000},
};

#define SET_OF(book, ranges) phrase_character(book, ranges, COUNT_OF(ranges))

static struct readings unite(struct phrasebook *book, struct readings a, struct readings b)
{
    a.ecma = characters_either(book, a.ecma, b.ecma);
    a.python = characters_either(book, a.python, b.python);
    return a;
}

static struct readings negate(struct phrasebook *book, struct readings set)
{
    const phrase all = characters_all(book);
    set.ecma = characters_except(book, all, set.ecma);
    set.python = characters_except(book, all, set.python);
    return set;
}

static struct readings undisputed(phrase set)
{
    return (struct readings){set, set};
}

/* A later Unicode may make a letter of what is unassigned now. Rust also counts marks in words. */
static struct readings define_shorthand(struct phrasebook *book, char letter)
{
    struct readings set;
    if (letter == 'd') {
        set.ecma = characters_between(book, '0', '9');
        set.python = unicode_categories(book, STR("Nd"));
    } else if (letter == 'w') {
        set.ecma = SET_OF(book, ascii_word);
        set.python = unicode_categories(book, STR("L|N|M|Pc|Cn"));
    } else {
        set.ecma = characters_between(book, 0xFEFF, 0xFEFF);
        set.python = SET_OF(book, python_spaces);
        set = unite(book, set, undisputed(SET_OF(book, common_spaces)));
    }
    return set;
}

static phrase read_property(struct scanner *scanner, size_t start)
{
    struct str name;
    if (scanner_take(scanner, "{")) {
        name = scanner_take_any(scanner, LETTERS DIGITS "_=- ");
        if (!scanner_take(scanner, "}"))
            scanner_fail(scanner, start, ERROR_MALFORMED, "no } closes the property");
    } else {
        const size_t letter = scanner->at;
        scanner_next(scanner);
        name = str_slice(scanner->source, letter, scanner->at);
    }
    const phrase set = unicode_property(scanner->book, name);
    if (set == NO_TEXT)
        scanner_fail(scanner, start, ERROR_UNSUPPORTED, "the property \\p{%.*s} is not supported",
                     (int)MIN_OF(name.size, 64), name.data);
    return set;
}

/* Takes an escape such as \d or \P{L}, and adds its characters to `set`. */
static bool take_set_escape(struct scanner *scanner, struct shorthands *known, struct readings *set)
{
    static const char letters[] = "dswp";
    struct scanner ahead = *scanner;
    if (!scanner_take(&ahead, "\\"))
        return false;
    const int32_t letter = scanner_next(&ahead);
    size_t index = 0;
    while (letters[index] && letters[index] != (letter | ' '))
        index++;
    if (!letters[index])
        return false;

    struct readings escape;
    if (index == SHORTHANDS)
        escape = undisputed(read_property(&ahead, scanner->at));
    else if (known->ecma[index] == NO_TEXT)
        escape = define_shorthand(scanner->book, letters[index]);
    else
        escape = (struct readings){known->ecma[index], known->python[index]};
    if (index < SHORTHANDS) {
        known->ecma[index] = escape.ecma;
        known->python[index] = escape.python;
    }
    *scanner = ahead;
    *set = unite(scanner->book, *set,
                 letter == letters[index] ? escape : negate(scanner->book, escape));
    return true;
}

static struct readings literals(struct phrasebook *book, const range_list *ranges,
                                struct regex_mode mode)
{
    struct readings set = undisputed(phrase_character(book, ranges->items, ranges->count));
    if (mode.ignores_case) {
        set.ecma = unicode_ignore_case(book, set.ecma, CASE_MUTUAL);
        set.python = unicode_ignore_case(book, set.python, CASE_ANY);
    }
    return set;
}

/* One character or a range of them. A hyphen beside an escape such as \w is itself. */
static void read_range(struct scanner *scanner, struct shorthands *known, range_list *ranges)
{
    const size_t start = scanner->at;
    struct character_range range = {scanner_literal(scanner)};
    range.last = range.first;
    struct scanner ahead = *scanner;
    if (scanner_take(&ahead, "-") && scanner_peek(&ahead) != END_OF_SOURCE &&
        !scanner_sees(&ahead, "]") && !take_set_escape(&ahead, known, &(struct readings){0})) {
        *scanner = ahead;
        range.last = scanner_literal(scanner);
    }
    if (range.last < range.first)
        scanner_fail(scanner, start, ERROR_MALFORMED, "a range in the wrong order");
    array_push(ranges, range);
}

static bool sees_posix_class(struct scanner ahead)
{
    return scanner_take(&ahead, "[:") && scanner_take_any(&ahead, LETTERS "^").size > 0 &&
           scanner_sees(&ahead, ":]");
}

/* A bracket that comes first is itself, as in Python, unless no other could close the class. */
static bool sees_literal_bracket(const struct scanner *scanner)
{
    return scanner_sees(scanner, "]") && memchr(scanner->source.data + scanner->at + 1, ']',
                                                scanner->source.size - scanner->at - 1);
}

static struct readings read_class(struct scanner *scanner, struct shorthands *known,
                                  struct regex_mode mode)
{
    const size_t start = scanner->at - 1;
    const bool is_negated = scanner_take(scanner, "^");
    struct readings set = {NO_TEXT, NO_TEXT};
    range_list ranges = {0};
    if (sees_literal_bracket(scanner))
        read_range(scanner, known, &ranges);
    while (scanner_peek(scanner) != END_OF_SOURCE && !scanner_sees(scanner, "]")) {
        if (sees_posix_class(*scanner))
            scanner_fail(scanner, scanner->at, ERROR_UNSUPPORTED, "a POSIX class is not supported");
        else if (!take_set_escape(scanner, known, &set))
            read_range(scanner, known, &ranges);
        else if (scanner_take(scanner, "-"))
            array_push(&ranges, (struct character_range){'-', '-'});
    }
    if (!scanner_take(scanner, "]"))
        scanner_fail(scanner, start, ERROR_MALFORMED, "no ] closes the class");

    set = unite(scanner->book, set, literals(scanner->book, &ranges, mode));
    array_free(&ranges);
    return is_negated ? negate(scanner->book, set) : set;
}

phrase regex_read_set(struct scanner *scanner, struct shorthands *shorthands,
                      struct regex_mode mode)
{
    struct phrasebook *book = scanner->book;
    struct readings set = {NO_TEXT, NO_TEXT};
    if (scanner_take(scanner, "[")) {
        set = read_class(scanner, shorthands, mode);
    } else if (scanner_take(scanner, ".")) {
        if (!mode.dot_is_all) {
            set.ecma = SET_OF(book, line_ends);
            set.python = characters_between(book, '\n', '\n');
        }
        set = negate(book, set);
    } else if (!take_set_escape(scanner, shorthands, &set)) {
        const int32_t literal = scanner_literal(scanner);
        set = literals(book, &(range_list){&(struct character_range){literal, literal}, 1}, mode);
    }
    return mode.is_generous ? characters_either(book, set.ecma, set.python)
                            : characters_both(book, set.ecma, set.python);
}
