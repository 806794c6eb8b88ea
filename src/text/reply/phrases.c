/* Writes a format's steps as phrases, with each tool's schema in the place of its arguments. */
#include "text/reply/phrases.h"

#include "text/grammar/regex.h"
#include "text/reply/kinds.h"

enum {
    MAX_LINE_BREAKS = 2 /* after a thought */
};

/* Most properties of most tools have the same strings. */
struct bare_strings {
    phrase characters;
    unsigned kinds;
    phrase bare;
};

struct writer {
    struct phrasebook *book;
    const struct reply_style *style;
    struct schema_options options;

    /* Of the tool that is being written. */
    const char *name;
    json_t *schema; /* NULL for any arguments */

    /* Made at their first use, and NO_TEXT until then. */
    phrase any_arguments, misread[ALL_KINDS + 1];
    ARRAY(struct bare_strings) known;
};

static phrase text(const struct writer *writer, const char *spelling)
{
    return phrase_text(writer->book, str_from(spelling));
}

static phrase maybe(const struct writer *writer, const char *spelling)
{
    return phrase_optional(writer->book, text(writer, spelling));
}

static phrase pattern(const struct writer *writer, const char *source)
{
    return regex_whole(writer->book, str_from(source));
}

static phrase short_id(const struct writer *writer)
{
    return phrase_repeat(writer->book, pattern(writer, "[0-9A-Za-z]"), SHORT_ID_SIZE,
                         SHORT_ID_SIZE);
}

static phrase json_arguments(struct writer *writer)
{
    if (writer->schema)
        return schema_object_phrase(writer->book, writer->schema, writer->options);
    if (writer->any_arguments == NO_TEXT) {
        json_t *anything = json_object();
        writer->any_arguments = schema_object_phrase(writer->book, anything, writer->options);
        json_decref(anything);
    }
    return writer->any_arguments;
}

static phrase object(struct writer *writer, const char *key)
{
    struct phrasebook *book = writer->book;
    const phrase space = maybe(writer, " "), quote = text(writer, "\"");
    const phrase next_key = SEQUENCE(book, text(writer, ","), space, quote);
    const phrase next_value = SEQUENCE(book, text(writer, "\":"), space);
    const phrase arguments = json_arguments(writer);

    phrase id = EMPTY_TEXT;
    if (writer->style->call_format->has_short_ids)
        id = phrase_optional(book, SEQUENCE(book, next_key, text(writer, "id"), next_value, quote,
                                            short_id(writer), quote));
    return SEQUENCE(book, text(writer, "{\"name"), next_value, quote, text(writer, writer->name),
                    quote, next_key, text(writer, key), next_value, arguments, id,
                    text(writer, "}"));
}

/* The strings that the parser would cut short, or take for another of these kinds. */
static phrase misread_strings(struct writer *writer, unsigned kinds)
{
    static const struct {
        unsigned kinds;
        const char *pattern;
    } lookalikes[] = {
        {KIND_NULL, "|null|None"},
        {KIND_BOOLEAN, "|true|True|false|False"},
        {KIND_INTEGER | KIND_FRACTION, "|-?[0-9][-+.0-9eE]*[ \\t\\r\\n]*"},
        {KIND_ARRAY, "|\\[[\\s\\S]*"},
        {KIND_OBJECT, "|\\{[\\s\\S]*"},
    };
    if (writer->misread[kinds] != NO_TEXT)
        return writer->misread[kinds];

    struct buffer source = {0};
    buffer_append(&source, STR("[\\s\\S]*(</parameter>|\\n<parameter=|"
                               "\\n</function>\\n</tool_call>)[\\s\\S]*"));
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++) {
        if (kinds & lookalikes[i].kinds)
            buffer_append(&source, str_from(lookalikes[i].pattern));
    }
    writer->misread[kinds] = pattern(writer, source.data);
    buffer_free(&source);
    return writer->misread[kinds];
}

/* Those of the strings that can do without quotes. */
static phrase bare_strings(struct writer *writer, phrase characters, unsigned kinds)
{
    if (characters == NO_TEXT || !phrasebook_spend(writer->book, writer->known.count / 64))
        return NO_TEXT;
    for (size_t i = 0; i < writer->known.count; i++) {
        const struct bare_strings *known = &writer->known.items[i];
        if (known->characters == characters && known->kinds == kinds)
            return known->bare;
    }
    const phrase bare = phrase_except(writer->book, characters, misread_strings(writer, kinds));
    array_push(&writer->known, (struct bare_strings){characters, kinds, bare});
    return bare;
}

static phrase parameter(const struct writer *writer, phrase name, phrase value)
{
    return SEQUENCE(writer->book, text(writer, "<parameter="), name, text(writer, ">\n"), value,
                    text(writer, "\n</parameter>\n"));
}

static phrase property_value(struct writer *writer, const struct schema_property *property)
{
    struct phrasebook *book = writer->book;
    char *name = memory_copy(property->name.data, property->name.size);
    if (strcspn(name, ">\n") < property->name.size)
        error_set(phrasebook_error(book), ERROR_INVALID,
                  "this model's calls cannot name the property '%.60s'", name);
    int visits;
    const unsigned kinds = kinds_of_property(writer->schema, name, &visits);
    phrasebook_spend(book, visits);
    free(name);

    const phrase string = bare_strings(writer, property->characters, kinds);
    return CHOICE(book, string, property->other,
                  property->admits_null ? text(writer, "None") : NO_TEXT,
                  property->admits_true ? text(writer, "True") : NO_TEXT,
                  property->admits_false ? text(writer, "False") : NO_TEXT);
}

static phrase parameters(struct writer *writer)
{
    struct phrasebook *book = writer->book;
    if (!writer->schema) {
        const phrase value = bare_strings(writer, pattern(writer, "[\\s\\S]*"), KIND_STRING);
        const phrase name = pattern(writer, "[^<>\\n]+");
        return phrase_repeat(book, parameter(writer, name, value), 0, UNBOUNDED);
    }

    schema_property_list properties = {0};
    phrase_list parts = {0};
    schema_list_properties(book, writer->schema, writer->options, &properties);
    for (size_t i = 0; i < properties.count && !phrasebook_error(book)->kind; i++) {
        const struct schema_property *property = &properties.items[i];
        const phrase value = property_value(writer, property);
        const phrase part = parameter(writer, phrase_text(book, property->name), value);
        array_push(&parts, property->is_required ? part : phrase_optional(book, part));
    }
    const phrase all = phrase_sequence(book, parts.items, parts.count);
    array_free(&parts);
    array_free(&properties);
    return all;
}

static phrase write_step(struct writer *writer, const struct step *step)
{
    switch (step->kind) {
    case STEP_MARKER:
        return phrase_marker(writer->book, str_from(step->text));
    case STEP_SPACE:
        return maybe(writer, step->text);
    case STEP_NAME:
        return text(writer, writer->name);
    case STEP_ID:
        return short_id(writer);
    case STEP_ARGUMENTS:
        return json_arguments(writer);
    case STEP_PARAMETERS:
        return parameters(writer);
    case STEP_OBJECT:
        return object(writer, step->text);
    default:
        return text(writer, step->text);
    }
}

/* Up to `end`, or with NULL to the last. */
static phrase write_steps(struct writer *writer, const struct step *step, const struct step *end)
{
    struct phrasebook *book = writer->book;
    if (step == end || step->kind == STEP_END)
        return EMPTY_TEXT;
    const struct step *next = step + MAX_OF(step->optional, 1);
    const phrase own = write_step(writer, step);
    const phrase group = SEQUENCE(book, own, write_steps(writer, step + 1, next));
    const phrase rest = write_steps(writer, next, end);
    return SEQUENCE(book, step->optional > 0 ? phrase_optional(book, group) : group, rest);
}

static phrase write_tool(struct writer *writer, json_t *tool, const struct step *steps)
{
    struct error *error = phrasebook_error(writer->book);
    if (error->kind)
        return NO_TEXT;

    json_t *given = json_object_get(tool, "parameters");
    json_t *none = json_pack("{s:b}", "additionalProperties", false);
    const bool is_bound =
        writer->style->calls == CALLS_ONLY || json_is_true(json_object_get(tool, "strict"));
    writer->schema = !is_bound ? NULL : json_is_object(given) ? given : none;
    const phrase call = write_steps(writer, steps, NULL);
    json_decref(none);

    if (error->kind) {
        error_prefix(error, "`tools` has a function '%.60s' whose `parameters` cannot be enforced",
                     writer->name);
        error_name_field(error, "tools");
    }
    return call;
}

/* What comes before the name is written once for all the tools. */
static phrase write_call(struct writer *writer)
{
    const struct step *first = writer->style->call_format->call, *named = first;
    while (named->kind != STEP_NAME && named->kind != STEP_OBJECT)
        named++;

    phrase_list tools = {0};
    json_t *tool;
    json_object_foreach (writer->style->tools, writer->name, tool)
        array_push(&tools, write_tool(writer, tool, named));
    const phrase any = phrase_choice(writer->book, tools.items, tools.count);
    array_free(&tools);
    return SEQUENCE(writer->book, write_steps(writer, first, named), any);
}

/* All but the opening. A line break after a call does not bind the model to another. */
static phrase write_calls(struct writer *writer)
{
    struct phrasebook *book = writer->book;
    const struct call_format *format = writer->style->call_format;
    const int most = writer->style->is_single || format->is_single ? 1 : MAX_CALLS;
    const phrase call = write_call(writer);
    const bool is_blank = str_trim(str_from(format->separator)).size == 0;
    const phrase separator = (is_blank ? maybe : text)(writer, format->separator);
    const phrase more = phrase_repeat(book, SEQUENCE(book, separator, call), 0, most - 1);
    return SEQUENCE(book, call, more, is_blank ? separator : EMPTY_TEXT,
                    write_steps(writer, format->closing, NULL));
}

/* Where a call needs no marker, an answer that begins as one does must be one: with a brace, or
 * with the start of the marker, which the free text after it would not see whole. */
static phrase write_text_and_calls(struct writer *writer, phrase opening, phrase calls)
{
    struct phrasebook *book = writer->book;
    const struct step *first = format_first_step(writer->style->call_format);
    const phrase free_text = phrase_without(book, str_from(first->text));
    if (first->optional == 0)
        return SEQUENCE(book, free_text, phrase_optional(book, SEQUENCE(book, opening, calls)));

    const phrase start = pattern(writer, "[ \\t\\r\\n]*([^{< \\t\\r\\n]|<+[^<|])");
    const phrase marked = SEQUENCE(book, write_step(writer, first), calls);
    return CHOICE(book, SEQUENCE(book, opening, calls), EMPTY_TEXT,
                  SEQUENCE(book, start, free_text, phrase_optional(book, marked)));
}

static phrase write_answer(struct writer *writer, phrase content)
{
    const struct reply_style *style = writer->style;
    if (style->calls == CALLS_NONE)
        return content;
    const phrase opening = write_steps(writer, style->call_format->opening, NULL);
    const phrase calls = write_calls(writer);
    if (style->calls == CALLS_AFTER_TEXT)
        return write_text_and_calls(writer, opening, calls);
    return CHOICE(writer->book, SEQUENCE(writer->book, opening, calls),
                  style->calls == CALLS_ONLY ? NO_TEXT : content);
}

static phrase write_thought(const struct writer *writer)
{
    struct phrasebook *book = writer->book;
    const enum thought_state state = writer->style->thought;
    if (state == THOUGHT_NONE)
        return EMPTY_TEXT;
    const phrase line_breaks = phrase_repeat(book, text(writer, "\n"), 0, MAX_LINE_BREAKS);
    if (state == THOUGHT_JUST_CLOSED)
        return line_breaks;

    const struct thought_format *format = writer->style->thought_format;
    const phrase thought = phrase_without(book, str_from(format->closing));
    const phrase rest =
        SEQUENCE(book, thought, phrase_marker(book, str_from(format->closing)), line_breaks);
    const phrase opening = phrase_marker(book, str_from(format->opening));
    return state == THOUGHT_OPEN ? rest : phrase_optional(book, SEQUENCE(book, opening, rest));
}

phrase reply_phrase(struct phrasebook *book, const struct reply_style *style, phrase content,
                    struct schema_options options)
{
    struct writer writer = {book, style, options, .name = ""};
    const phrase thought = write_thought(&writer);
    const phrase answer = write_answer(&writer, content);
    array_free(&writer.known);
    return SEQUENCE(book, thought, answer);
}

/* The formats are constants, so their addresses name them. */
json_t *reply_phrase_key(const struct reply_style *style)
{
    const bool has_calls = style->calls != CALLS_NONE;
    const void *thought_format = style->thought == THOUGHT_NONE ? NULL : style->thought_format;
    const void *call_format = has_calls ? style->call_format : NULL;
    return json_pack("[iIiIbO?]", style->thought, (json_int_t)(intptr_t)thought_format,
                     style->calls, (json_int_t)(intptr_t)call_format, has_calls && style->is_single,
                     has_calls ? style->tools : NULL);
}
