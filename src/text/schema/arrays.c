/* Reads the keywords for arrays, and intersects and subtracts their shapes. */
#include "text/schema/arrays.h"

#include "text/schema/keywords.h"

static struct term *item_at(const struct array_shape *array, size_t index)
{
    return index < array->prefix_count ? array->prefix[index] : array->rest;
}

/* An item that nothing satisfies is a limit on the length. */
static struct shape *keep(struct compiler *compiler, struct array_shape array)
{
    for (size_t i = 0; i <= array.prefix_count && i < (size_t)MAX_OF(array.extent.most, 0); i++)
        if (item_at(&array, i) == compiler->nothing)
            array.extent.most = (int32_t)i;
    if (extent_is_empty(array.extent))
        return NULL;

    struct shape *shape = compiler_alloc(compiler, 1, sizeof *shape);
    shape->array = array;
    return shape;
}

/* The same arrays, with a prefix of their own that has `count` items. */
static struct array_shape unroll(struct compiler *compiler, const struct array_shape *array,
                                 size_t count)
{
    struct array_shape copy = *array;
    copy.prefix = compiler_alloc(compiler, count, sizeof *copy.prefix);
    copy.prefix_count = count;
    for (size_t i = 0; i < count; i++)
        copy.prefix[i] = item_at(array, i);
    return copy;
}

static struct shape *every(struct compiler *compiler)
{
    const struct array_shape any = {.rest = compiler->anything, .extent = {0, INT32_MAX}};
    return keep(compiler, any);
}

static struct shape *both(struct compiler *compiler, struct shape *a, struct shape *b)
{
    const struct array_shape *other = &b->array;
    struct array_shape array =
        unroll(compiler, &a->array, MAX_OF(a->array.prefix_count, other->prefix_count));
    for (size_t i = 0; i < array.prefix_count; i++)
        array.prefix[i] = term_both(compiler, array.prefix[i], item_at(other, i));

    array.rest = term_both(compiler, array.rest, other->rest);
    array.extent = extent_both(array.extent, other->extent);
    if (!array.unique_by)
        array.unique_by = other->unique_by;
    return keep(compiler, array);
}

static bool are_apart(struct compiler *compiler, struct shape *a, struct shape *b, int depth)
{
    const struct extent extent = extent_both(a->array.extent, b->array.extent);
    if (extent_is_empty(extent))
        return true;

    const size_t prefix = MAX_OF(a->array.prefix_count, b->array.prefix_count);
    for (size_t i = 0; i <= prefix && i < (size_t)extent.least; i++)
        if (terms_are_apart_within(compiler, item_at(&a->array, i), item_at(&b->array, i), depth))
            return true;
    return false;
}

static void add_piece(struct compiler *compiler, struct array_shape array, struct extent extent,
                      shape_list *pieces)
{
    array.extent = extent_both(array.extent, extent);
    struct shape *piece = keep(compiler, array);
    if (piece)
        array_push(pieces, piece);
}

/* Each piece fails one condition of `b`, and meets those before it. */
static bool subtract(const struct reading *reading, struct shape *a, struct shape *b,
                     shape_list *pieces)
{
    struct compiler *compiler = reading->compiler;
    const struct array_shape *taken = &b->array;
    add_piece(compiler, a->array, extent_below(taken->extent), pieces);
    add_piece(compiler, a->array, extent_above(taken->extent), pieces);

    const size_t prefix = MAX_OF(a->array.prefix_count, taken->prefix_count);
    struct array_shape left = unroll(compiler, &a->array, prefix);
    left.extent = extent_both(left.extent, taken->extent);
    for (size_t i = 0; i < prefix && !compiler_has_failed(compiler); i++) {
        struct term *wanted = item_at(taken, i);
        if (term_implies(compiler, left.prefix[i], wanted))
            continue;

        struct array_shape piece = unroll(compiler, &left, prefix);
        piece.prefix[i] = term_both(compiler, left.prefix[i], term_not(reading, wanted));
        add_piece(compiler, piece, (struct extent){(int32_t)i + 1, INT32_MAX}, pieces);
        left.prefix[i] = term_both(compiler, left.prefix[i], wanted);
    }

    /* No shape says that some item, somewhere, is wrong or repeated. */
    if (taken->unique_by && !left.unique_by && left.extent.most > 1)
        return false;
    if ((size_t)left.extent.most <= prefix || term_implies(compiler, left.rest, taken->rest))
        return true;
    add_piece(compiler, left, (struct extent){(int32_t)prefix + 1, INT32_MAX}, pieces);
    return terms_are_apart(compiler, left.rest, taken->rest);
}

const struct shape_operations array_operations = {every, both, are_apart, subtract};

static void read_prefix(struct compiler *compiler, struct term *list, struct array_shape *array)
{
    array->prefix_count = json_array_size(list->json);
    array->prefix = compiler_alloc(compiler, array->prefix_count, sizeof *array->prefix);
    for (size_t i = 0; i < array->prefix_count; i++)
        array->prefix[i] = term_item(compiler, list, i);
}

struct shape *arrays_literal(struct compiler *compiler, struct term *literal)
{
    const int32_t size = (int32_t)json_array_size(literal->json);
    struct array_shape array = {.rest = compiler->nothing, .extent = {size, size}};
    read_prefix(compiler, literal, &array);
    return keep(compiler, array);
}

struct shape *arrays_read(const struct reading *reading)
{
    struct compiler *compiler = reading->compiler;
    struct array_shape array = {0};
    array.extent.least = reading_count(reading, "minItems", 0);
    array.extent.most = reading_count(reading, "maxItems", INT32_MAX);

    /* Before 2020-12, a list under `items` is the prefix. */
    json_t *schema = reading->schema->json;
    const bool is_old =
        json_is_array(json_object_get(schema, "items")) && !json_object_get(schema, "prefixItems");
    const struct reading prefix = reading_at(reading, is_old ? "items" : "prefixItems");
    if (json_is_array(reading_value(&prefix)))
        read_prefix(compiler, reading_term(&prefix), &array);
    else if (reading_value(&prefix))
        reading_reject(&prefix, "must be a list of schemas");
    array.rest =
        keywords_read_rest(reading, is_old ? "additionalItems" : "items", "unevaluatedItems");

    const struct reading unique = reading_at(reading, "uniqueItems");
    if (json_is_true(reading_value(&unique)))
        array.unique_by = reading->schema;
    else if (reading_value(&unique) && !json_is_false(reading_value(&unique)))
        reading_reject(&unique, "must be true or false");

    const struct reading contains = reading_at(reading, "contains");
    if (reading_value(&contains))
        reading_refuse(&contains, "it is not supported");
    return keep(compiler, array);
}
