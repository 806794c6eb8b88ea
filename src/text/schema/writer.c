/* Writes each shape once. One that is met again inside itself becomes a rule. */
#include "text/schema/writer.h"

#include "text/schema/keywords.h"
#include "text/schema/numerals.h"
#include "text/schema/objects.h"

enum {
    DEEPEST_INDENT = 64,
    DEEPEST_CALLS = 32, /* references can lead on for long, and the stack must not follow */
};

static phrase write_term(struct writer *writer, struct term *term)
{
    if (!term->is_written) {
        term->written = writer_values(writer, keywords_read(writer->compiler, term, FIT_WITHIN));
        term->is_written = true;
    }
    return term->written;
}

static phrase write_strings(struct writer *writer, phrase characters)
{
    if (characters == NO_TEXT)
        return NO_TEXT;
    const phrase escaped = phrase_escape_json(writer->book, characters);
    return SEQUENCE(writer->book, writer->quote, escaped, writer->quote);
}

static phrase write_close(struct writer *writer, struct str bracket)
{
    return SEQUENCE(writer->book, writer->gap, phrase_text(writer->book, bracket));
}

/* `filling` has at least one element, and ends with the closing bracket. */
static phrase enclose(struct writer *writer, struct str brackets, phrase filling, bool may_be_empty)
{
    struct phrasebook *book = writer->book;
    const phrase open = phrase_text(book, str_slice(brackets, 0, 1));
    const phrase close = may_be_empty ? phrase_text(book, str_slice(brackets, 1, 2)) : NO_TEXT;
    return SEQUENCE(book, open, writer->gap, CHOICE(book, filling, close));
}

/* As many of an element as bring the count from `before` into the extent, and at least one. */
static phrase write_run(struct writer *writer, phrase element, struct extent extent, int32_t before)
{
    struct phrasebook *book = writer->book;
    if (before >= extent.most || element == NO_TEXT)
        return NO_TEXT;

    const phrase another = SEQUENCE(book, writer->comma, element);
    const int32_t least = MAX_OF(extent.least - before - 1, 0);
    return SEQUENCE(book, element,
                    phrase_repeat(book, another, least, extent_room(extent, before + 1)));
}

/* Fills `items` with a phrase for each different value of an array's items, and counts them. */
static int write_distinct_items(struct writer *writer, const struct array_shape *array,
                                phrase items[FEW_SCALARS])
{
    struct compiler *compiler = writer->compiler;
    const struct reading origin = {compiler, FIT_WITHIN, array->unique_by, "uniqueItems"};
    const struct values *all = keywords_read(compiler, array->rest, FIT_WITHIN), *left = all;
    if (all->scalar_count == 0 || array->prefix_count > 0)
        reading_refuse(&origin, "its items are not from an `enum` of at most 10 plain values");

    int count = 0;
    for (size_t i = 0; i < all->scalar_count; i++) {
        const struct values *scalar = values_of_scalar(compiler, all->scalars[i]);
        items[count] = writer_values(writer, values_both(compiler, left, scalar));
        count += items[count] != NO_TEXT;
        left = values_without(&origin, left, scalar);
    }
    return count;
}

/* There is a phrase for each set of items that may have been written, as a mask of bits. */
static phrase write_unique_array(struct writer *writer, const struct array_shape *array)
{
    struct phrasebook *book = writer->book;
    phrase items[FEW_SCALARS];
    const int count = write_distinct_items(writer, array, items);
    const phrase close = write_close(writer, STR("]"));

    phrase *after = compiler_alloc(writer->compiler, 1u << count, sizeof *after);
    phrase more = NO_TEXT;
    for (unsigned used = 1u << count; used-- > 0;) {
        const int length = __builtin_popcount(used);
        more = NO_TEXT;
        for (int i = 0; i < count && length < array->extent.most; i++)
            if (!(used >> i & 1))
                more = CHOICE(book, more, SEQUENCE(book, items[i], after[used | 1u << i]));
        const phrase end = length >= array->extent.least ? close : NO_TEXT;
        after[used] = CHOICE(book, SEQUENCE(book, writer->comma, more), end);
    }
    return enclose(writer, STR("[]"), more, array->extent.least == 0);
}

static phrase write_array(struct writer *writer, const struct array_shape *array)
{
    struct phrasebook *book = writer->book;
    const struct extent extent = array->extent;
    if (array->unique_by && extent.most > 1)
        return write_unique_array(writer, array);

    const phrase close = write_close(writer, STR("]"));
    const int32_t prefix = (int32_t)MIN_OF(array->prefix_count, (size_t)extent.most);
    phrase items = NO_TEXT; /* from some index on */
    if (prefix < extent.most) {
        const phrase run = write_run(writer, write_term(writer, array->rest), extent, prefix);
        items = SEQUENCE(book, run, close);
    }

    for (int32_t i = prefix - 1; i >= 0; i--) {
        const phrase end = i + 1 >= extent.least ? close : NO_TEXT;
        const phrase after = CHOICE(book, SEQUENCE(book, writer->comma, items), end);
        items = SEQUENCE(book, write_term(writer, array->prefix[i]), after);
    }
    return enclose(writer, STR("[]"), items, extent.least == 0);
}

static phrase write_member(struct writer *writer, phrase names, struct term *value)
{
    const phrase text = write_term(writer, value);
    if (text == NO_TEXT)
        return NO_TEXT;
    return SEQUENCE(writer->book, write_strings(writer, names), writer->colon, text);
}

static phrase write_other_member(struct writer *writer, const struct object_shape *object)
{
    name_rule_list sets = objects_sort_other_names(writer->compiler, object);
    phrase *members = compiler_alloc(writer->compiler, sets.count, sizeof *members);
    for (size_t i = 0; i < sets.count; i++)
        members[i] = write_member(writer, sets.items[i].names, sets.items[i].value);

    const phrase member = phrase_choice(writer->book, members, sets.count);
    array_free(&sets);
    return member;
}

/* An object's members, and what must be counted while they are written. */
struct members {
    phrase *listed; /* [properties] */
    phrase other;
    struct extent extent; /* without the limits that hold anyway */
    int32_t counts;       /* that differ in what may follow; the last stands for all above it */
};

static struct members write_members(struct writer *writer, const struct object_shape *object)
{
    struct members members = {
        .listed = compiler_alloc(writer->compiler, object->count, sizeof(phrase)),
        .extent = object->extent,
    };
    int32_t required = 0, possible = 0;
    for (size_t i = 0; i < object->count; i++) {
        const struct property *property = &object->properties[i];
        members.listed[i] =
            write_member(writer, phrase_text(writer->book, property->name), property->value);
        required += property->is_required;
        possible += members.listed[i] != NO_TEXT;
    }

    /* Given the freedom, models invent properties. */
    if (!object->lists_names || object->expects_other_names || object->extent.least > possible)
        members.other = write_other_member(writer, object);

    struct extent *extent = &members.extent;
    if (extent->least <= required)
        extent->least = 0;
    if (extent->most >= possible && members.other == NO_TEXT)
        extent->most = INT32_MAX;
    if (extent->least > possible + 1 && members.other != NO_TEXT)
        reading_refuse(
            &(struct reading){writer->compiler, FIT_WITHIN, object->least_by, "minProperties"},
            "a grammar cannot keep names that it does not know from repeating");

    members.counts = 1 + MIN_OF(possible, extent->most == INT32_MAX ? extent->least : extent->most);
    return members;
}

/* Goes from the last property to the first, so that each shares the phrase of all that follow it.
 */
static phrase write_object(struct writer *writer, const struct object_shape *object)
{
    struct phrasebook *book = writer->book;
    const struct members members = write_members(writer, object);
    const struct extent extent = members.extent;
    const phrase close = write_close(writer, STR("}"));

    /* One or more members to the end, by the count before them. Names that are not listed may
     * repeat, so only one of them counts toward the least. */
    phrase *more = compiler_alloc(writer->compiler, (size_t)members.counts, sizeof *more);
    for (int32_t count = MAX_OF(extent.least - 1, 0); count < members.counts; count++)
        more[count] = SEQUENCE(book, write_run(writer, members.other, extent, count), close);

    bool may_end = true;
    for (size_t i = object->count; i-- > 0 && !compiler_has_failed(writer->compiler);) {
        const bool is_required = object->properties[i].is_required;
        for (int32_t count = 0; count < members.counts; count++) {
            const int32_t next = MIN_OF(count + 1, members.counts - 1);
            const phrase end = may_end && count + 1 >= extent.least ? close : NO_TEXT;
            const phrase after = CHOICE(book, SEQUENCE(book, writer->comma, more[next]), end);
            const phrase with =
                count < extent.most ? SEQUENCE(book, members.listed[i], after) : NO_TEXT;
            more[count] = is_required ? with : CHOICE(book, with, more[count]);
        }
        may_end &= !is_required;
    }
    return enclose(writer, STR("{}"), more[0], may_end && extent.least == 0);
}

/* `written` holds a rule if one has been handed out. */
static void write_inside(struct writer *writer, enum shape_kind kind, struct shape *shape)
{
    writer->depth++;
    const phrase body = kind == SHAPE_NUMBER  ? numerals_phrase(writer->compiler, &shape->number)
                        : kind == SHAPE_ARRAY ? write_array(writer, &shape->array)
                                              : write_object(writer, &shape->object);
    writer->depth--;

    if (shape->written == NO_TEXT)
        shape->written = body;
    else
        phrase_define(writer->book, shape->written, body);
    shape->progress = SHAPE_WRITTEN;
}

static phrase write_shape(struct writer *writer, enum shape_kind kind, struct shape *shape)
{
    if (shape->progress == SHAPE_UNWRITTEN) {
        shape->progress = SHAPE_BEING_WRITTEN;
        if (writer->depth < DEEPEST_CALLS)
            write_inside(writer, kind, shape);
        else
            array_push(&writer->postponed, (struct postponed){kind, shape});
    }
    if (shape->progress == SHAPE_BEING_WRITTEN && shape->written == NO_TEXT)
        shape->written = phrase_rule(writer->book);
    return shape->written;
}

phrase writer_values(struct writer *writer, const struct values *values)
{
    static const struct {
        unsigned bit;
        const char *text;
    } words[] = {{WORD_NULL, "null"}, {WORD_TRUE, "true"}, {WORD_FALSE, "false"}};

    struct phrasebook *book = writer->book;
    phrase_list ways = {0};
    array_push(&ways, write_strings(writer, values->strings));
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (values->words & words[i].bit)
            array_push(&ways, phrase_text(book, str_from(words[i].text)));

    for (int kind = 0; kind < SHAPE_KINDS; kind++) {
        const struct shapes shapes = values->shapes[kind];
        for (size_t i = 0; i < shapes.count && phrasebook_spend(book, 1); i++)
            array_push(&ways, write_shape(writer, kind, shapes.items[i]));
    }

    const phrase value = phrase_choice(book, ways.items, ways.count);
    array_free(&ways);
    return value;
}

/* Nothing, a space, or a new line with its indentation. */
static phrase write_gap(struct phrasebook *book)
{
    const struct character_range blanks[] = {{' ', ' '}, {'\t', '\t'}};
    const phrase blank = phrase_character(book, blanks, COUNT_OF(blanks));
    const phrase indent = phrase_repeat(book, blank, 0, DEEPEST_INDENT);
    const phrase line = SEQUENCE(book, phrase_text(book, STR("\n")), indent);
    return CHOICE(book, EMPTY_TEXT, phrase_text(book, STR(" ")), line);
}

void writer_start(struct writer *writer, struct compiler *compiler, struct schema_options options)
{
    struct phrasebook *book = compiler->book;
    const phrase space = phrase_text(book, STR(" "));
    *writer = (struct writer){.compiler = compiler, .book = book};
    writer->quote = phrase_text(book, STR("\""));
    writer->gap = options.is_compact ? EMPTY_TEXT : write_gap(book);

    const phrase after_comma = options.is_compact ? space : writer->gap;
    const phrase after_colon = options.is_compact ? space : phrase_optional(book, space);
    writer->comma = SEQUENCE(book, phrase_text(book, STR(",")), after_comma);
    writer->colon = SEQUENCE(book, phrase_text(book, STR(":")), after_colon);
}

void writer_finish(struct writer *writer)
{
    for (size_t i = 0; i < writer->postponed.count && !compiler_has_failed(writer->compiler); i++)
        write_inside(writer, writer->postponed.items[i].kind, writer->postponed.items[i].shape);
    array_free(&writer->postponed);
}
