/* Makes each term once, and words the errors that point into the document. */
#include "text/schema/term.h"

#include <math.h>
#include <stdio.h>

#include "text/schema/uri.h"

enum {
    BYTES_PER_WORK = 32,
    LOOKUP_WORK = 3,
    LONGEST_PLACE = 400, /* leaves room in a message for the cause */
};

bool compiler_has_failed(struct compiler *compiler)
{
    return phrasebook_error(compiler->book)->kind != ERROR_NONE;
}

void *compiler_alloc(struct compiler *compiler, size_t count, size_t item_size)
{
    phrasebook_spend(compiler->book, 1 + count * item_size / BYTES_PER_WORK);
    return arena_alloc(&compiler->arena, count, item_size);
}

void *compiler_recall(struct compiler *compiler, const char *key)
{
    phrasebook_spend(compiler->book, LOOKUP_WORK + strlen(key) / BYTES_PER_WORK);
    const json_t *index = json_object_get(compiler->memo, key);
    return index ? compiler->remembered.items[json_integer_value(index)] : NULL;
}

void compiler_remember(struct compiler *compiler, const char *key, void *thing)
{
    phrasebook_spend(compiler->book, LOOKUP_WORK + strlen(key) / BYTES_PER_WORK);
    json_t *index = json_integer((json_int_t)compiler->remembered.count);
    json_object_set_new_nocheck(compiler->memo, key, index);
    array_push(&compiler->remembered, thing);
}

static struct term *add_term(struct compiler *compiler, struct term model)
{
    struct term *term = compiler_alloc(compiler, 1, sizeof *term);
    *term = model;
    term->number = compiler->terms++;
    return term;
}

static const char *find_base(struct compiler *compiler, json_t *schema, const char *outer)
{
    const char *id = json_string_value(json_object_get(schema, compiler->id_keyword));
    if (!id)
        return outer;

    phrasebook_spend(compiler->book, (strlen(outer) + strlen(id)) / 4);
    return uri_resolve(&compiler->arena, outer, id);
}

void compiler_start(struct compiler *compiler, struct phrasebook *book, json_t *document)
{
    *compiler = (struct compiler){.book = book, .memo = json_object()};
    compiler->any_character =
        phrase_character(book, &(struct character_range){0, LAST_CHARACTER}, 1);
    compiler->any_text = phrase_repeat(book, compiler->any_character, 0, UNBOUNDED);

    const char *draft = json_string_value(json_object_get(document, "$schema"));
    compiler->id_keyword = draft && strstr(draft, "draft-04") ? "id" : "$id";

    compiler->anything = add_term(compiler, (struct term){.json = json_true()});
    compiler->nothing = add_term(compiler, (struct term){.json = json_false()});
    const char *base = find_base(compiler, document, "");
    compiler->root = add_term(compiler, (struct term){.json = document, .base = base});
}

void compiler_finish(struct compiler *compiler)
{
    json_decref(compiler->memo);
    array_free(&compiler->remembered);
    arena_free(&compiler->arena);
}

/* `model` has a kind, a parent, a key, and the JSON there. */
static struct term *find_child(struct compiler *compiler, struct term model)
{
    if (!model.json || compiler_has_failed(compiler))
        return compiler->nothing;
    if (model.kind == TERM_SCHEMA && json_is_boolean(model.json))
        return json_is_true(model.json) ? compiler->anything : compiler->nothing;
    if (model.kind == TERM_SCHEMA && json_is_object(model.json) && !json_object_size(model.json))
        return compiler->anything;

    char key[48];
    snprintf(key, sizeof key, "child %d %p", model.kind, (void *)model.json);
    struct term *term = compiler_recall(compiler, key);
    if (term)
        return term;

    model.depth = model.parent->depth + 1;
    if (model.depth > MAX_SCHEMA_DEPTH)
        error_set(phrasebook_error(compiler->book), ERROR_INVALID,
                  "The schema is nested more than %d levels deep.", MAX_SCHEMA_DEPTH);
    model.key = arena_copy(&compiler->arena, str_from(model.key)).data;
    if (model.kind == TERM_SCHEMA)
        model.base = find_base(compiler, model.json, model.parent->base);

    term = add_term(compiler, model);
    compiler_remember(compiler, key, term);
    return term;
}

struct term *term_member(struct compiler *compiler, struct term *parent, const char *key)
{
    json_t *json = json_object_get(parent->json, key);
    return find_child(compiler, (struct term){parent->kind, .json = json, parent, key});
}

struct term *term_item(struct compiler *compiler, struct term *parent, size_t index)
{
    char key[24];
    snprintf(key, sizeof key, "%zu", index);
    json_t *json = json_array_get(parent->json, index);
    return find_child(compiler, (struct term){parent->kind, .json = json, parent, key});
}

struct term *term_literal(const struct reading *reading)
{
    const struct term model = {
        .kind = TERM_LITERAL,
        .json = reading_value(reading),
        .parent = reading->schema,
        .key = reading->keyword,
    };
    return find_child(reading->compiler, model);
}

/* `model` has a kind and parts, which are copied. */
static struct term *find_compound(struct compiler *compiler, struct term model)
{
    struct buffer key = {0};
    buffer_format(&key, "compound %d", model.kind);
    for (size_t i = 0; i < model.part_count; i++)
        buffer_format(&key, " %d", model.parts[i]->number);
    phrasebook_spend(compiler->book, model.part_count);

    struct term *term = compiler_recall(compiler, key.data);
    if (!term) {
        term = add_term(compiler, model);
        term->parts = compiler_alloc(compiler, model.part_count, sizeof *term->parts);
        for (size_t i = 0; i < model.part_count; i++)
            term->parts[i] = model.parts[i];
        compiler_remember(compiler, key.data, term);
    }
    buffer_free(&key);
    return term;
}

static size_t count_factors(const struct term *term)
{
    return term->kind == TERM_ALL ? term->part_count : 1;
}

static struct term *factor(struct term *term, size_t index)
{
    return term->kind == TERM_ALL ? term->parts[index] : term;
}

static bool has_factor(struct compiler *compiler, struct term *term, const struct term *wanted)
{
    phrasebook_spend(compiler->book, count_factors(term) / 64);
    for (size_t i = 0; i < count_factors(term); i++)
        if (factor(term, i) == wanted)
            return true;
    return false;
}

bool term_implies(struct compiler *compiler, struct term *a, struct term *b)
{
    if (a == compiler->nothing || b == compiler->anything)
        return true;
    for (size_t i = 0; i < count_factors(b); i++)
        if (!has_factor(compiler, a, factor(b, i)))
            return false;
    return true;
}

/* The factors keep their order, since that of an object's properties follows from it. */
struct term *term_both(struct compiler *compiler, struct term *a, struct term *b)
{
    if (compiler_has_failed(compiler))
        return compiler->nothing;
    if (term_implies(compiler, a, b))
        return a;
    if (term_implies(compiler, b, a))
        return b;

    ARRAY(struct term *) parts = {0};
    for (size_t i = 0; i < count_factors(a); i++)
        array_push(&parts, factor(a, i));
    for (size_t i = 0; i < count_factors(b); i++)
        if (!has_factor(compiler, a, factor(b, i)))
            array_push(&parts, factor(b, i));

    struct term *both = find_compound(
        compiler, (struct term){TERM_ALL, .parts = parts.items, .part_count = parts.count});
    array_free(&parts);
    return both;
}

struct term *term_not(const struct reading *reading, struct term *term)
{
    struct compiler *compiler = reading->compiler;
    if (term == compiler->anything)
        return compiler->nothing;
    if (term == compiler->nothing)
        return compiler->anything;
    if (term->kind == TERM_NOT)
        return term->parts[0];

    const struct term model = {
        .kind = TERM_NOT,
        .parent = reading->schema,
        .key = reading->keyword,
        .parts = &term,
        .part_count = 1,
    };
    return find_compound(compiler, model);
}

static void append_place(struct buffer *place, const struct term *term)
{
    if (!term->parent)
        return;

    append_place(place, term->parent);
    buffer_append_byte(place, '/');
    for (const char *at = term->key; *at; at++) {
        if (*at == '~' || *at == '/')
            buffer_append(place, *at == '~' ? STR("~0") : STR("~1"));
        else
            buffer_append_byte(place, *at);
    }
}

const char *term_place(struct compiler *compiler, const struct term *term)
{
    struct buffer place = {0};
    append_place(&place, term);
    const size_t cut = place.size > LONGEST_PLACE ? place.size - LONGEST_PLACE : 0;
    const char *text =
        arena_format(&compiler->arena, "#%s%s", cut ? "..." : "", buffer_str(&place).data + cut);
    buffer_free(&place);
    return text;
}

struct reading reading_at(const struct reading *reading, const char *keyword)
{
    return (struct reading){reading->compiler, reading->fit, reading->schema, keyword};
}

json_t *reading_value(const struct reading *reading)
{
    return json_object_get(reading->schema->json, reading->keyword);
}

struct term *reading_term(const struct reading *reading)
{
    return term_member(reading->compiler, reading->schema, reading->keyword);
}

int32_t reading_count(const struct reading *reading, const char *keyword, int32_t otherwise)
{
    const struct reading here = reading_at(reading, keyword);
    const json_t *value = reading_value(&here);
    if (!value)
        return otherwise;

    const double count = json_number_value(value);
    if (!json_is_number(value) || count < 0 || count != floor(count)) {
        reading_reject(&here, "must be a whole number, and not negative");
        return otherwise;
    }
    return (int32_t)MIN_OF(count, INT32_MAX);
}

void reading_reject(const struct reading *reading, const char *fault)
{
    struct compiler *compiler = reading->compiler;
    if (!compiler_has_failed(compiler))
        error_set(phrasebook_error(compiler->book), ERROR_INVALID, "The schema's `%s` at %s %s.",
                  reading->keyword, term_place(compiler, reading->schema), fault);
}

void reading_refuse(const struct reading *reading, const char *reason)
{
    struct compiler *compiler = reading->compiler;
    if (!compiler_has_failed(compiler))
        error_set(phrasebook_error(compiler->book), ERROR_UNSUPPORTED,
                  "The schema's `%s` at %s cannot be enforced: %s.", reading->keyword,
                  term_place(compiler, reading->schema), reason);
}
