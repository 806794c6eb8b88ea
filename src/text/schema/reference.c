/* Finds a reference's target by its JSON pointer, or in an index of identifiers and anchors. */
#include "text/schema/reference.h"

#include "text/schema/uri.h"

/* Keywords whose values are data, and those whose values are tables of schemas by any name. */
static const char data_keywords[] = "const|enum|default|examples";
static const char table_keywords[] =
    "properties|patternProperties|$defs|definitions|dependencies|dependentSchemas";

static const char *name_key(struct compiler *compiler, const char *uri, const char *anchor)
{
    phrasebook_spend(compiler->book, strlen(uri) / 16);
    return arena_format(&compiler->arena, "name %s#%s", uri, anchor);
}

static void add_name(struct compiler *compiler, struct term *schema, const char *anchor)
{
    const char *key = name_key(compiler, schema->base, anchor);
    if (!compiler_recall(compiler, key))
        compiler_remember(compiler, key, schema);
}

static void add_names(struct compiler *compiler, struct term *schema)
{
    if (!schema->parent || schema->base != schema->parent->base)
        add_name(compiler, schema, "");

    /* Up to draft 7, an anchor is an identifier that is only a fragment. */
    static const struct {
        const char *keyword, *prefix;
    } anchors[] = {{"$anchor", ""}, {"$dynamicAnchor", ""}, {"$id", "#"}, {"id", "#"}};
    for (size_t i = 0; i < COUNT_OF(anchors); i++) {
        const char *name = json_string_value(json_object_get(schema->json, anchors[i].keyword));
        if (name && str_starts_with(str_from(name), str_from(anchors[i].prefix)))
            add_name(compiler, schema, name + strlen(anchors[i].prefix));
    }
}

static void index_names(struct compiler *compiler, struct term *term, bool is_table)
{
    if (term == compiler->anything || term == compiler->nothing)
        return;
    if (!is_table)
        add_names(compiler, term);

    size_t index;
    const char *key;
    json_t *value;
    json_array_foreach (term->json, index, value) {
        if (json_is_object(value))
            index_names(compiler, term_item(compiler, term, index), false);
    }
    json_object_foreach (term->json, key, value) {
        const bool is_data = !is_table && str_is_among(str_from(key), str_from(data_keywords));
        if (is_data || !(json_is_object(value) || json_is_array(value)))
            continue;
        const bool holds_table = !is_table && str_is_among(str_from(key), str_from(table_keywords));
        index_names(compiler, term_member(compiler, term, key), holds_table);
    }
}

static struct term *find_name(struct compiler *compiler, const char *uri, const char *anchor)
{
    if (!*anchor && strcmp(uri, compiler->root->base) == 0)
        return compiler->root;

    if (!compiler->is_indexed)
        index_names(compiler, compiler->root, false);
    compiler->is_indexed = true;
    return compiler_recall(compiler, name_key(compiler, uri, anchor));
}

static struct term *find_step(struct compiler *compiler, struct term *from, const char *step)
{
    if (json_object_get(from->json, step))
        return term_member(compiler, from, step);

    const bool is_index = *step && !step[strspn(step, "0123456789")];
    const size_t index = is_index ? strtoul(step, NULL, 10) : SIZE_MAX;
    return index < json_array_size(from->json) ? term_item(compiler, from, index) : NULL;
}

/* `pointer` is empty, or starts with a slash. */
static struct term *follow_pointer(struct compiler *compiler, struct term *from,
                                   const char *pointer)
{
    struct buffer step = {0};
    while (from && *pointer) {
        pointer = uri_next_step(pointer, &step);
        from = find_step(compiler, from, buffer_str(&step).data);
    }
    buffer_free(&step);
    return from;
}

static struct term *find_target(struct compiler *compiler, const char *base, const char *reference)
{
    phrasebook_spend(compiler->book, (strlen(base) + strlen(reference)) / 8);
    const char *uri = uri_resolve(&compiler->arena, base, reference);
    const char *fragment = uri_fragment(&compiler->arena, reference).data;
    if (*fragment && *fragment != '/')
        return find_name(compiler, uri, fragment);
    return follow_pointer(compiler, find_name(compiler, uri, ""), fragment);
}

struct term *reference_follow(const struct reading *reading)
{
    struct compiler *compiler = reading->compiler;
    const char *reference = json_string_value(reading_value(reading));
    if (!reference) {
        reading_reject(reading, "must be a string");
        return compiler->nothing;
    }

    /* Generators put identifiers on inner schemas, and still mean the root by "#". */
    struct term *target = find_target(compiler, reading->schema->base, reference);
    if (!target)
        target = find_target(compiler, compiler->root->base, reference);
    if (target)
        return target;

    const char *fault = "names \"%.200s\", which is not in this document";
    reading_reject(reading, arena_format(&compiler->arena, fault, reference));
    return compiler->nothing;
}
