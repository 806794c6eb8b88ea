/* The methods of Python's str. */
#include <utf8proc.h>

#include "text/template/builtin.h"
#include "text/template/characters.h"

static struct value with_text(struct value string, struct str text)
{
    return (struct value){VALUE_STRING, .markup = string.markup, .text = text};
}

static struct value part_of(struct value string, size_t start, size_t end)
{
    return with_text(string, str_slice(string.text, start, end));
}

/* The offset of the first or the last `needle`, or STR_NOT_FOUND. */
static size_t search(struct run *run, struct str text, struct str needle, enum side from)
{
    if (from == SIDE_LEFT) {
        size_t at = str_find(text, needle);
        jinja_spend_bytes(run, MIN_OF(at, text.size) + needle.size);
        return at;
    }
    for (size_t end = text.size + 1; end-- > needle.size;) {
        jinja_spend(run, 1 + needle.size / 256);
        if (str_ends_with(str_slice(text, 0, end), needle))
            return end - needle.size;
    }
    return STR_NOT_FOUND;
}

static bool is_stripped(struct run *run, struct str text, size_t at, struct value characters)
{
    jinja_spend(run, 1);
    if (!value_is_given(characters))
        return jinja_is_space(jinja_character_at(text, at));
    struct str character = str_slice(text, at, jinja_next_character(text, at));
    return search(run, characters.text, character, SIDE_LEFT) != STR_NOT_FOUND;
}

struct value jinja_strip(struct run *run, struct value string, struct value characters,
                         enum side sides)
{
    struct str text = string.text;
    size_t start = 0;
    size_t end = text.size;
    if (value_is_given(characters))
        jinja_as_text(run, characters);

    while ((sides & SIDE_LEFT) && start < end && is_stripped(run, text, start, characters))
        start = jinja_next_character(text, start);
    while ((sides & SIDE_RIGHT) && start < end &&
           is_stripped(run, text, jinja_previous_character(text, end), characters))
        end = jinja_previous_character(text, end);
    return part_of(string, start, end);
}

BUILTIN(strip)
{
    return jinja_strip(run, self, arguments->items[0], arguments->variant);
}

struct value jinja_with_case(struct run *run, struct value string, enum letter_case target)
{
    return with_text(string, jinja_change_case(run, string.text, target));
}

BUILTIN(change_case)
{
    return jinja_with_case(run, self, arguments->variant);
}

/* A separator's place in a text. */
struct gap {
    size_t start, end;
};

/* The first or last run of white space. */
static struct gap find_space(struct run *run, struct str text, enum side from)
{
    for (size_t at = 0; from == SIDE_LEFT && at < text.size; at = jinja_next_character(text, at))
        if (is_stripped(run, text, at, value_none()))
            return (struct gap){at, jinja_skip_space(text, at)};

    for (size_t end = text.size; from == SIDE_RIGHT && end > 0;) {
        size_t at = jinja_previous_character(text, end);
        if (is_stripped(run, text, at, value_none()))
            return (struct gap){jinja_skip_space_back(text, end), end};
        end = at;
    }
    return (struct gap){STR_NOT_FOUND};
}

static struct gap find_gap(struct run *run, struct str text, struct value separator, enum side from)
{
    if (!value_is_given(separator))
        return find_space(run, text, from);
    if (jinja_as_text(run, separator).size == 0)
        jinja_raise(run, "the separator is empty");
    size_t at = search(run, text, separator.text, from);
    return (struct gap){at, at + separator.text.size};
}

BUILTIN(split)
{
    enum side from = arguments->variant;
    struct value separator = arguments->items[0];
    int64_t most = jinja_as_int(run, value_or(arguments->items[1], value_int(-1)));
    struct value rest = value_is_given(separator) ? self : jinja_strip(run, self, separator, from);
    struct list parts = {0};
    for (;;) {
        struct gap gap = find_gap(run, rest.text, separator, from);
        if (gap.start == STR_NOT_FOUND || (int64_t)parts.count == most)
            break;
        struct value before = part_of(rest, 0, gap.start);
        struct value after = part_of(rest, gap.end, rest.text.size);
        jinja_spend_bytes(run, gap.end - gap.start);
        jinja_push(run, &parts, from == SIDE_LEFT ? before : after);
        rest = from == SIDE_LEFT ? after : before;
    }
    if (value_is_given(separator) || rest.text.size > 0)
        jinja_push(run, &parts, rest);
    return value_list(from == SIDE_LEFT ? parts : jinja_reversed(run, parts));
}

BUILTIN(partition)
{
    struct value separator = value_string(jinja_as_text(run, arguments->items[0]));
    struct gap gap = find_gap(run, self.text, separator, arguments->variant);
    if (gap.start == STR_NOT_FOUND)
        gap.start = gap.end = arguments->variant == SIDE_LEFT ? self.text.size : 0;

    struct value parts[] = {
        part_of(self, 0, gap.start),
        part_of(self, gap.start, gap.end),
        part_of(self, gap.end, self.text.size),
    };
    return value_tuple(jinja_copy_list(run, parts, COUNT_OF(parts)));
}

static bool ends_line(int32_t code)
{
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

struct list jinja_split_lines(struct run *run, struct value string, enum line_ends ends)
{
    struct str text = string.text;
    struct list lines = {0};
    size_t start = 0;
    jinja_spend(run, text.size / 4);
    for (size_t at = 0, next; at < text.size; at = next) {
        next = jinja_next_character(text, at);
        if (!ends_line(jinja_character_at(text, at)))
            continue;
        next += str_starts_with(str_slice(text, at, text.size), STR("\r\n"));
        jinja_push(run, &lines, part_of(string, start, ends == LINE_ENDS_KEPT ? next : at));
        start = next;
    }
    if (start < text.size)
        jinja_push(run, &lines, part_of(string, start, text.size));
    return lines;
}

BUILTIN(splitlines)
{
    enum line_ends ends = jinja_truth(arguments->items[0]) ? LINE_ENDS_KEPT : LINE_ENDS_DROPPED;
    return value_list(jinja_split_lines(run, self, ends));
}

BUILTIN(join)
{
    struct list items = jinja_items(run, arguments->items[0]);
    size_t start = run->output->size;
    for (size_t i = 0; i < items.count; i++) {
        struct value item = self.markup ? jinja_escape(run, items.items[i]) : items.items[i];
        if (i > 0)
            jinja_write(run, self.text);
        jinja_write(run, jinja_as_text(run, item));
    }
    return with_text(self, jinja_take_output(run, start));
}

struct str jinja_replace(struct run *run, struct str text, struct str old, struct str new,
                         struct value count)
{
    int64_t most = value_is_given(count) ? jinja_as_int(run, count) : -1;
    size_t start = run->output->size;
    for (int64_t done = 0; done != most; done++) {
        size_t at = search(run, text, old, SIDE_LEFT);
        if (old.size == 0 && done > 0) /* the empty string lies between any two characters */
            at = text.size > 0 ? jinja_next_character(text, 0) : STR_NOT_FOUND;
        if (at == STR_NOT_FOUND)
            break;

        jinja_write(run, str_slice(text, 0, at));
        jinja_write(run, new);
        text = str_slice(text, at + old.size, text.size);
    }
    jinja_write(run, text);
    return jinja_take_output(run, start);
}

BUILTIN(replace)
{
    struct str old = jinja_as_text(run, arguments->items[0]);
    struct value new = self.markup ? jinja_escape(run, arguments->items[1]) : arguments->items[1];
    return with_text(
        self, jinja_replace(run, self.text, old, jinja_as_text(run, new), arguments->items[2]));
}

/* The text between a method's optional `start` and `end`, which follow its first argument. */
static struct str window(struct run *run, struct value self, const struct arguments *arguments)
{
    struct value start = arguments->items[1];
    struct value end = arguments->items[2];
    struct str text = jinja_slice(run, self, start, end, value_none()).text;
    if (value_is_given(start) && text.size == 0 && !jinja_truth(arguments->items[0]))
        jinja_unsupported(run, "searching for an empty string in an empty part of a string");
    return text;
}

static bool has_at_side(struct run *run, struct str text, struct value affix, enum side side)
{
    jinja_spend_bytes(run, jinja_as_text(run, affix).size);
    return side == SIDE_LEFT ? str_starts_with(text, affix.text) : str_ends_with(text, affix.text);
}

BUILTIN(has_affix)
{
    struct str text = window(run, self, arguments);
    struct value *given = &arguments->items[0];
    struct list affixes = given->kind == VALUE_TUPLE ? given->list : (struct list){given, 1};
    for (size_t i = 0; i < affixes.count; i++)
        if (has_at_side(run, text, affixes.items[i], arguments->variant))
            return value_bool(true);
    return value_bool(false);
}

BUILTIN(remove_affix)
{
    struct value affix = arguments->items[0];
    if (!has_at_side(run, self.text, affix, arguments->variant))
        return self;
    if (arguments->variant == SIDE_LEFT)
        return part_of(self, affix.text.size, self.text.size);
    return part_of(self, 0, self.text.size - affix.text.size);
}

BUILTIN(find)
{
    struct str text = window(run, self, arguments);
    size_t at = search(run, text, jinja_as_text(run, arguments->items[0]), arguments->variant);
    if (at == STR_NOT_FOUND)
        return value_int(-1);
    size_t offset = text.data + at - self.text.data;
    return value_int((int64_t)jinja_length(run, part_of(self, 0, offset)));
}

BUILTIN(find_or_raise)
{
    struct value found = find(run, self, arguments);
    if (found.integer < 0)
        jinja_raise(run, "'index' did not find the string");
    return found;
}

BUILTIN(count_occurrences)
{
    struct str text = window(run, self, arguments);
    struct str needle = jinja_as_text(run, arguments->items[0]);
    if (needle.size == 0)
        return value_int((int64_t)jinja_length(run, value_string(text)) + 1);

    int64_t count = 0;
    for (size_t at; (at = search(run, text, needle, SIDE_LEFT)) != STR_NOT_FOUND; count++)
        text = str_slice(text, at + needle.size, text.size);
    return value_int(count);
}

enum character_class {
    CLASS_SPACE,
    CLASS_LETTER,
    CLASS_DIGIT,
    CLASS_LETTER_OR_NUMBER,
};

static bool is_of_class(struct run *run, int32_t code, enum character_class class)
{
    utf8proc_category_t category = utf8proc_category(code);
    switch (class) {
    case CLASS_SPACE:
        return jinja_is_space(code);
    case CLASS_LETTER:
        return jinja_is_letter(code);
    case CLASS_DIGIT:
        if (category == UTF8PROC_CATEGORY_NO) /* utf8proc cannot tell which of these are digits */
            jinja_unsupported(run, "'isdigit' on U+%04X", (unsigned)code);
        return category == UTF8PROC_CATEGORY_ND;
    default:
        return jinja_is_letter(code) ||
               (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO);
    }
}

BUILTIN(is_all)
{
    for (size_t at = 0; at < self.text.size; at = jinja_next_character(self.text, at)) {
        jinja_spend(run, 1);
        if (!is_of_class(run, jinja_character_at(self.text, at), arguments->variant))
            return value_bool(false);
    }
    return value_bool(self.text.size > 0);
}

BUILTIN(is_in_case)
{
    return value_bool(jinja_is_in_case(run, self.text, arguments->variant));
}

const struct builtin jinja_string_methods[] = {
    {"strip", strip, "-", .variant = SIDE_BOTH},
    {"lstrip", strip, "-", .variant = SIDE_LEFT},
    {"rstrip", strip, "-", .variant = SIDE_RIGHT},
    {"split", split, "sep maxsplit", .variant = SIDE_LEFT},
    {"rsplit", split, "sep maxsplit", .variant = SIDE_RIGHT},
    {"splitlines", splitlines, "keepends"},
    {"partition", partition, "-", 1, SIDE_LEFT},
    {"rpartition", partition, "-", 1, SIDE_RIGHT},
    {"startswith", has_affix, "- - -", 1, SIDE_LEFT},
    {"endswith", has_affix, "- - -", 1, SIDE_RIGHT},
    {"removeprefix", remove_affix, "-", 1, SIDE_LEFT},
    {"removesuffix", remove_affix, "-", 1, SIDE_RIGHT},
    {"find", find, "- - -", 1, SIDE_LEFT},
    {"rfind", find, "- - -", 1, SIDE_RIGHT},
    {"index", find_or_raise, "- - -", 1, SIDE_LEFT},
    {"rindex", find_or_raise, "- - -", 1, SIDE_RIGHT},
    {"count", count_occurrences, "- - -", 1},
    {"replace", replace, "- - count", 2},
    {"join", join, "-", 1},
    {"format", jinja_brace_format, "*"},
    {"lower", change_case, .variant = CASE_LOWER},
    {"upper", change_case, .variant = CASE_UPPER},
    {"capitalize", change_case, .variant = CASE_CAPITALIZE},
    {"title", change_case, .variant = CASE_TITLE},
    {"islower", is_in_case, .variant = CASE_LOWER},
    {"isupper", is_in_case, .variant = CASE_UPPER},
    {"isspace", is_all, .variant = CLASS_SPACE},
    {"isalpha", is_all, .variant = CLASS_LETTER},
    {"isdigit", is_all, .variant = CLASS_DIGIT},
    {"isalnum", is_all, .variant = CLASS_LETTER_OR_NUMBER},

    {"casefold"},
    {"center"},
    {"encode"},
    {"expandtabs"},
    {"format_map"},
    {"isascii"},
    {"isdecimal"},
    {"isidentifier"},
    {"isnumeric"},
    {"isprintable"},
    {"istitle"},
    {"ljust"},
    {"maketrans"},
    {"rjust"},
    {"swapcase"},
    {"translate"},
    {"zfill"},
    {0},
};
