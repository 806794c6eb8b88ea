/* Filters for text. Most of them first turn their operand into a string. */
#include "text/template/builtin.h"
#include "text/template/characters.h"

BUILTIN(string)
{
    return jinja_to_string(run, self);
}

BUILTIN(safe)
{
    struct value text = jinja_to_string(run, self);
    text.markup = true;
    return text;
}

BUILTIN(escape)
{
    return jinja_escape(run, self);
}

BUILTIN(trim)
{
    return jinja_strip(run, jinja_to_string(run, self), arguments->items[0], SIDE_BOTH);
}

BUILTIN(change_case)
{
    return jinja_with_case(run, jinja_to_string(run, self), arguments->variant);
}

static bool parts_words(struct str text, size_t at)
{
    static const char marks[] = {'-', '(', '{', '[', '<'};
    return memchr(marks, text.data[at], sizeof marks) ||
           jinja_is_space(jinja_character_at(text, at));
}

/* Not str.title: an apostrophe or a digit does not start a word here. */
BUILTIN(title)
{
    struct str text = jinja_to_string(run, self).text;
    size_t start = run->output->size;
    for (size_t at = 0, end; at < text.size; at = end) {
        size_t second = end = jinja_next_character(text, at);
        while (!parts_words(text, at) && end < text.size && !parts_words(text, end))
            end = jinja_next_character(text, end);
        jinja_write_in_case(run, str_slice(text, at, second), CASE_UPPER);
        jinja_write_in_case(run, str_slice(text, second, end), CASE_LOWER);
    }
    return value_string(jinja_take_output(run, start));
}

BUILTIN(replace)
{
    struct str text = jinja_to_string(run, self).text;
    struct str old = jinja_to_string(run, arguments->items[0]).text;
    struct str new = jinja_to_string(run, arguments->items[1]).text;
    return value_string(jinja_replace(run, text, old, new, arguments->items[2]));
}

BUILTIN(format)
{
    struct dict keywords = arguments->keywords;
    if (keywords.count > 0 && arguments->count > 0)
        jinja_raise(run, "'format' takes arguments with names or without, not both");

    struct value operand = keywords.count > 0
                               ? value_dict(&keywords)
                               : value_tuple((struct list){arguments->items, arguments->count});
    return jinja_percent_format(run, jinja_to_string(run, self), operand);
}

struct str jinja_indentation(struct run *run, struct value width)
{
    if (width.kind == VALUE_STRING)
        return width.text;
    return jinja_repeat(run, value_string(STR(" ")), jinja_as_int(run, width)).text;
}

BUILTIN(indent)
{
    struct str indentation = jinja_indentation(run, value_or(arguments->items[0], value_int(4)));
    bool first = jinja_truth(arguments->items[1]);
    bool blank = jinja_truth(arguments->items[2]);
    struct value text = value_string(jinja_as_text(run, self));
    struct value ended = jinja_concatenate(run, text, value_string(STR("\n")));
    struct list lines = jinja_split_lines(run, ended, LINE_ENDS_DROPPED);

    size_t start = run->output->size;
    for (size_t i = 0; i < lines.count; i++) {
        struct str line = lines.items[i].text;
        if (i > 0)
            jinja_write(run, STR("\n"));
        if (i == 0 ? first : blank || line.size > 0)
            jinja_write(run, indentation);
        jinja_write(run, line);
    }
    struct str indented = jinja_take_output(run, start);
    return (struct value){VALUE_STRING, .markup = self.markup, .text = indented};
}

const struct builtin jinja_text_filters[] = {
    {"capitalize", change_case, .variant = CASE_CAPITALIZE},
    {"e", escape},
    {"escape", escape},
    {"format", format, "*"},
    {"indent", indent, "width first blank"},
    {"lower", change_case, .variant = CASE_LOWER},
    {"replace", replace, "old new count", 2},
    {"safe", safe},
    {"string", string},
    {"title", title},
    {"trim", trim, "chars"},
    {"upper", change_case, .variant = CASE_UPPER},

    {"center"},
    {"forceescape"},
    {"striptags"},
    {"truncate"},
    {"urlencode"},
    {"urlize"},
    {"wordcount"},
    {"wordwrap"},
    {"xmlattr"},
    {0},
};
