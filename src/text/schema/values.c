/* The algebra of sets of values, which leaves each kind of shape to its own file. */
#include "text/schema/values.h"

#include "text/schema/arrays.h"
#include "text/schema/keywords.h"
#include "text/schema/numbers.h"
#include "text/schema/objects.h"
#include "text/schema/strings.h"

enum {
    DEEPEST_LOOK = 3
};

static const struct shape_operations *const operations[SHAPE_KINDS] = {
    [SHAPE_NUMBER] = &number_operations,
    [SHAPE_ARRAY] = &array_operations,
    [SHAPE_OBJECT] = &object_operations,
};

static struct shapes keep_shapes(struct compiler *compiler, struct shape **items, size_t count)
{
    if (count == 0)
        return (struct shapes){0};

    struct shapes shapes = {compiler_alloc(compiler, count, sizeof *items), count};
    memcpy(shapes.items, items, count * sizeof *items);
    return shapes;
}

/* Frees the list. */
static struct shapes keep_list(struct compiler *compiler, shape_list *list)
{
    const struct shapes shapes = keep_shapes(compiler, list->items, list->count);
    array_free(list);
    return shapes;
}

struct values *values_copy(struct compiler *compiler, const struct values *values)
{
    struct values *copy = compiler_alloc(compiler, 1, sizeof *copy);
    *copy = *values;
    return copy;
}

void values_start(struct compiler *compiler)
{
    struct values every = {.words = ALL_WORDS, .strings = compiler->any_text};
    for (int kind = 0; kind < SHAPE_KINDS; kind++) {
        struct shape *shape = operations[kind]->every(compiler);
        every.shapes[kind] = keep_shapes(compiler, &shape, 1);
    }
    compiler->every_value = values_copy(compiler, &every);
    compiler->no_value = values_copy(compiler, &(struct values){0});
}

const struct values *values_with(struct compiler *compiler, const struct values *values,
                                 enum shape_kind kind, struct shape *shape)
{
    struct values *copy = values_copy(compiler, values);
    copy->shapes[kind] = keep_shapes(compiler, &shape, shape ? 1 : 0);
    return copy;
}

const struct values *values_of_scalar(struct compiler *compiler, json_t *scalar)
{
    struct values values = {.scalars = compiler_alloc(compiler, 1, sizeof scalar),
                            .scalar_count = 1};
    values.scalars[0] = scalar;
    if (json_is_number(scalar)) {
        struct shape *number = numbers_literal(compiler, scalar);
        values.shapes[SHAPE_NUMBER] = keep_shapes(compiler, &number, 1);
    } else if (json_is_string(scalar)) {
        values.strings = phrase_text(compiler->book, str_from_json(scalar));
    } else if (json_is_boolean(scalar)) {
        values.words = json_is_true(scalar) ? WORD_TRUE : WORD_FALSE;
    } else {
        values.words = WORD_NULL;
    }
    return values_copy(compiler, &values);
}

static bool is_every(struct compiler *compiler, enum shape_kind kind, struct shapes shapes)
{
    return shapes.count == 1 && shapes.items[0] == compiler->every_value->shapes[kind].items[0];
}

static struct shapes join_shapes(struct compiler *compiler, enum shape_kind kind,
                                 const struct values *const *sets, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (is_every(compiler, kind, sets[i]->shapes[kind]))
            return sets[i]->shapes[kind];

    const int this_union = ++compiler->unions;
    shape_list joined = {0};
    for (size_t i = 0; i < count; i++) {
        const struct shapes shapes = sets[i]->shapes[kind];
        if (!phrasebook_spend(compiler->book, shapes.count / 8))
            break;
        for (size_t j = 0; j < shapes.count; j++) {
            if (shapes.items[j]->last_union != this_union)
                array_push(&joined, shapes.items[j]);
            shapes.items[j]->last_union = this_union;
        }
    }
    return keep_list(compiler, &joined);
}

static void join_scalars(struct compiler *compiler, const struct values *const *sets, size_t count,
                         struct values *joined)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += sets[i]->scalar_count;
        if (sets[i]->scalar_count == 0 || total > FEW_SCALARS)
            return;
    }

    joined->scalars = compiler_alloc(compiler, total, sizeof *joined->scalars);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < sets[i]->scalar_count; j++)
            joined->scalars[joined->scalar_count++] = sets[i]->scalars[j];
}

const struct values *values_union(struct compiler *compiler, const struct values *const *sets,
                                  size_t count)
{
    struct values joined = {0};
    phrase_list strings = {0};
    bool has_every_string = false;
    for (size_t i = 0; i < count; i++) {
        joined.words |= sets[i]->words;
        has_every_string |= sets[i]->strings == compiler->any_text;
        if (sets[i]->strings != NO_TEXT)
            array_push(&strings, sets[i]->strings);
    }

    if (has_every_string)
        joined.strings = compiler->any_text;
    else if (strings.count > 0)
        joined.strings = phrase_choice(compiler->book, strings.items, strings.count);
    array_free(&strings);

    for (int kind = 0; kind < SHAPE_KINDS; kind++)
        joined.shapes[kind] = join_shapes(compiler, kind, sets, count);
    join_scalars(compiler, sets, count, &joined);
    return values_copy(compiler, &joined);
}

static struct shapes meet_shapes(struct compiler *compiler, enum shape_kind kind, struct shapes a,
                                 struct shapes b)
{
    if (is_every(compiler, kind, a))
        return b;
    if (is_every(compiler, kind, b) || a.items == b.items)
        return a;

    shape_list met = {0};
    for (size_t i = 0; i < a.count; i++) {
        for (size_t j = 0; j < b.count && phrasebook_spend(compiler->book, 1); j++) {
            struct shape *shape = a.items[i];
            if (shape != b.items[j])
                shape = operations[kind]->both(compiler, shape, b.items[j]);
            if (shape)
                array_push(&met, shape);
        }
    }
    return keep_list(compiler, &met);
}

const struct values *values_both(struct compiler *compiler, const struct values *a,
                                 const struct values *b)
{
    if (a == compiler->every_value)
        return b;
    if (b == compiler->every_value)
        return a;

    struct values both = {
        .words = a->words & b->words,
        .strings = strings_both(compiler, a->strings, b->strings),
        .scalars = a->scalar_count ? a->scalars : b->scalars,
        .scalar_count = a->scalar_count ? a->scalar_count : b->scalar_count,
    };
    for (int kind = 0; kind < SHAPE_KINDS; kind++)
        both.shapes[kind] = meet_shapes(compiler, kind, a->shapes[kind], b->shapes[kind]);
    return values_copy(compiler, &both);
}

/* A union of hundreds of branches compares its discriminators pair by pair, so this is kept cheap.
 */
static bool have_other_strings(struct compiler *compiler, const struct values *a,
                               const struct values *b)
{
    bool may_share = a->scalar_count == 0 || b->scalar_count == 0;
    for (size_t i = 0; i < a->scalar_count; i++) {
        phrasebook_spend(compiler->book,
                         b->scalar_count / 4 + json_string_length(a->scalars[i]) / 256);
        for (size_t j = 0; j < b->scalar_count; j++)
            may_share |= json_equal(a->scalars[i], b->scalars[j]);
    }
    return !may_share || strings_are_apart(compiler, a->strings, b->strings);
}

bool terms_are_apart_within(struct compiler *compiler, struct term *a, struct term *b, int depth)
{
    if (a == compiler->nothing || b == compiler->nothing)
        return true;
    if (depth == 0 || a == b || !phrasebook_spend(compiler->book, 1))
        return false;

    const struct values *left = keywords_read(compiler, a, FIT_LOOSELY);
    const struct values *right = keywords_read(compiler, b, FIT_LOOSELY);
    if ((left->words & right->words) || !have_other_strings(compiler, left, right))
        return false;

    for (int kind = 0; kind < SHAPE_KINDS; kind++) {
        const struct shapes ours = left->shapes[kind], theirs = right->shapes[kind];
        for (size_t i = 0; i < ours.count; i++)
            for (size_t j = 0; j < theirs.count; j++)
                if (!phrasebook_spend(compiler->book, 1) ||
                    !operations[kind]->are_apart(compiler, ours.items[i], theirs.items[j],
                                                 depth - 1))
                    return false;
    }
    return true;
}

bool terms_are_apart(struct compiler *compiler, struct term *a, struct term *b)
{
    return terms_are_apart_within(compiler, a, b, DEEPEST_LOOK);
}

/* Looks near the surface first, where a discriminator is found at little cost. */
static bool shapes_are_apart(struct compiler *compiler, enum shape_kind kind, struct shape *a,
                             struct shape *b)
{
    return operations[kind]->are_apart(compiler, a, b, 1) ||
           operations[kind]->are_apart(compiler, a, b, DEEPEST_LOOK);
}

static struct shapes subtract_shape(const struct reading *reading, enum shape_kind kind,
                                    struct shapes from, struct shape *taken)
{
    struct compiler *compiler = reading->compiler;
    shape_list pieces = {0};
    bool has_changed = false;
    for (size_t i = 0; i < from.count && phrasebook_spend(compiler->book, 1); i++) {
        struct shape *shape = from.items[i];
        if (shapes_are_apart(compiler, kind, shape, taken)) {
            array_push(&pieces, shape);
            continue;
        }

        has_changed = true;
        if (shape != taken && !operations[kind]->subtract(reading, shape, taken, &pieces))
            reading_refuse(reading, "the values that pass one of its schemas cannot be told from "
                                    "those that fail it");
    }

    if (has_changed)
        return keep_list(compiler, &pieces);
    array_free(&pieces);
    return from;
}

const struct values *values_without(const struct reading *reading, const struct values *a,
                                    const struct values *b)
{
    struct compiler *compiler = reading->compiler;
    struct values rest = *a;
    rest.words &= ~b->words;
    rest.strings = strings_without(compiler, a->strings, b->strings);
    bool has_changed = rest.words != a->words || rest.strings != a->strings;

    for (int kind = 0; kind < SHAPE_KINDS; kind++) {
        struct shapes *left = &rest.shapes[kind];
        const struct shapes taken = b->shapes[kind];
        for (size_t i = 0; i < taken.count && left->count && !compiler_has_failed(compiler); i++)
            *left = subtract_shape(reading, kind, *left, taken.items[i]);
        has_changed |= left->items != a->shapes[kind].items;
    }
    return has_changed ? values_copy(compiler, &rest) : a;
}
