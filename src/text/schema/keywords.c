/* Reads a schema as a series of steps, each of which narrows a set of values. The keywords that
 * combine schemas are here; those for one type of value are in that type's file. */
#include "text/schema/keywords.h"

#include "text/schema/arrays.h"
#include "text/schema/numbers.h"
#include "text/schema/objects.h"
#include "text/schema/reference.h"
#include "text/schema/strings.h"

typedef const struct values *narrowing(const struct reading *reading, const struct values *values);

static const struct values *narrow_to(const struct reading *reading, const struct values *values,
                                      struct term *term)
{
    struct compiler *compiler = reading->compiler;
    return values_both(compiler, values, keywords_read(compiler, term, reading->fit));
}

static const struct values *take_away(const struct reading *reading, const struct values *values,
                                      struct term *term)
{
    if (reading->fit == FIT_LOOSELY)
        return values;

    const struct values *taken = keywords_read(reading->compiler, term, fit_opposite(reading->fit));
    return values_without(reading, values, taken);
}

/* Frees the list. */
static const struct values *join(struct compiler *compiler, values_list *sets)
{
    const struct values *joined = values_union(compiler, sets->items, sets->count);
    array_free(sets);
    return joined;
}

/* Leaves the values of other kinds as they are. */
static const struct values *narrow_kind(struct compiler *compiler, const struct values *values,
                                        enum shape_kind kind, struct shape *shape)
{
    return values_both(compiler, values, values_with(compiler, compiler->every_value, kind, shape));
}

static const struct values *read_literal(struct compiler *compiler, struct term *literal)
{
    const struct values *none = compiler->no_value;
    if (json_is_array(literal->json))
        return values_with(compiler, none, SHAPE_ARRAY, arrays_literal(compiler, literal));
    if (json_is_object(literal->json))
        return values_with(compiler, none, SHAPE_OBJECT, objects_literal(compiler, literal));
    return values_of_scalar(compiler, literal->json);
}

static const struct values *read_type_name(const struct reading *reading, const json_t *name)
{
    static const struct {
        const char *name;
        unsigned words;
        bool has_strings, has_shapes[SHAPE_KINDS], is_whole;
    } types[] = {
        {"null", .words = WORD_NULL},
        {"boolean", .words = WORD_TRUE | WORD_FALSE},
        {"string", .has_strings = true},
        {"number", .has_shapes[SHAPE_NUMBER] = true},
        {"integer", .is_whole = true},
        {"array", .has_shapes[SHAPE_ARRAY] = true},
        {"object", .has_shapes[SHAPE_OBJECT] = true},
    };

    struct compiler *compiler = reading->compiler;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (!str_equal(str_from_json(name), str_from(types[i].name)))
            continue;
        if (types[i].is_whole)
            return values_with(compiler, compiler->no_value, SHAPE_NUMBER, numbers_whole(compiler));

        struct values values = {types[i].words,
                                types[i].has_strings ? compiler->any_text : NO_TEXT};
        for (int kind = 0; kind < SHAPE_KINDS; kind++)
            if (types[i].has_shapes[kind])
                values.shapes[kind] = compiler->every_value->shapes[kind];
        return values_copy(compiler, &values);
    }

    reading_reject(reading, "must be null, boolean, string, number, integer, array or object, or a "
                            "list of those");
    return compiler->no_value;
}

static const struct values *narrow_type(const struct reading *reading, const struct values *values)
{
    struct compiler *compiler = reading->compiler;
    const json_t *names = reading_value(reading);
    if (!json_is_array(names))
        return values_both(compiler, values, read_type_name(reading, names));

    values_list sets = {0};
    for (size_t i = 0; i < json_array_size(names) && !compiler_has_failed(compiler); i++)
        array_push(&sets, read_type_name(reading, json_array_get(names, i)));
    return values_both(compiler, values, join(compiler, &sets));
}

static const struct values *narrow_const(const struct reading *reading, const struct values *values)
{
    return narrow_to(reading, values, term_literal(reading));
}

static const struct values *narrow_enum(const struct reading *reading, const struct values *values)
{
    struct compiler *compiler = reading->compiler;
    struct term *list = term_literal(reading);
    if (!json_is_array(list->json))
        reading_reject(reading, "must be a list");

    values_list sets = {0};
    for (size_t i = 0; i < json_array_size(list->json) && !compiler_has_failed(compiler); i++) {
        json_t *item = json_array_get(list->json, i);
        if (json_is_array(item) || json_is_object(item))
            array_push(&sets, read_literal(compiler, term_item(compiler, list, i)));
        else
            array_push(&sets, values_of_scalar(compiler, item));
    }
    return values_both(compiler, values, join(compiler, &sets));
}

static const struct values *narrow_strings(const struct reading *reading,
                                           const struct values *values)
{
    if (values->strings == NO_TEXT)
        return values;

    struct values *narrowed = values_copy(reading->compiler, values);
    narrowed->strings = strings_both(reading->compiler, values->strings, strings_read(reading));
    return narrowed;
}

static const struct values *narrow_numbers(const struct reading *reading,
                                           const struct values *values)
{
    if (values->shapes[SHAPE_NUMBER].count == 0)
        return values;
    return narrow_kind(reading->compiler, values, SHAPE_NUMBER, numbers_read(reading));
}

static const struct values *narrow_arrays(const struct reading *reading,
                                          const struct values *values)
{
    if (values->shapes[SHAPE_ARRAY].count == 0)
        return values;
    return narrow_kind(reading->compiler, values, SHAPE_ARRAY, arrays_read(reading));
}

static const struct values *narrow_objects(const struct reading *reading,
                                           const struct values *values)
{
    if (values->shapes[SHAPE_OBJECT].count == 0)
        return values;
    return narrow_kind(reading->compiler, values, SHAPE_OBJECT, objects_read(reading));
}

/* `properties` is a step of its own, for its place in the order, and has read these with it. */
static const struct values *narrow_other_objects(const struct reading *reading,
                                                 const struct values *values)
{
    const struct reading properties = reading_at(reading, "properties");
    return reading_value(&properties) ? values : narrow_objects(reading, values);
}

static const struct values *narrow_reference(const struct reading *reading,
                                             const struct values *values)
{
    return narrow_to(reading, values, reference_follow(reading));
}

static struct term **read_branches(const struct reading *reading, size_t *count)
{
    struct term *list = reading_term(reading);
    *count = json_array_size(list->json);
    if (*count == 0)
        reading_reject(reading, "must be a list of at least one schema");

    struct term **branches = compiler_alloc(reading->compiler, *count, sizeof *branches);
    for (size_t i = 0; i < *count; i++)
        branches[i] = term_item(reading->compiler, list, i);
    return branches;
}

static const struct values *narrow_all(const struct reading *reading, const struct values *values)
{
    size_t count;
    struct term **branches = read_branches(reading, &count);
    for (size_t i = 0; i < count && !compiler_has_failed(reading->compiler); i++)
        values = narrow_to(reading, values, branches[i]);
    return values;
}

static const struct values *narrow_any(const struct reading *reading, const struct values *values)
{
    size_t count;
    struct term **branches = read_branches(reading, &count);
    values_list sets = {0};
    for (size_t i = 0; i < count; i++)
        array_push(&sets, keywords_read(reading->compiler, branches[i], reading->fit));
    return values_both(reading->compiler, values, join(reading->compiler, &sets));
}

/* OpenAPI's name for the property that tells a union's branches apart, or NULL. */
static const json_t *find_tag(json_t *schema)
{
    const json_t *name = json_object_get(json_object_get(schema, "discriminator"), "propertyName");
    const bool is_union = json_object_get(schema, "oneOf") || json_object_get(schema, "anyOf");
    return is_union && json_is_string(name) ? name : NULL;
}

/* Pydantic needs the tag, though it leaves it out of `required` if it has a default. */
static const struct values *narrow_tag(const struct reading *reading, const struct values *values)
{
    struct compiler *compiler = reading->compiler;
    const json_t *tag = find_tag(reading->schema->json);
    if (!tag || reading->fit != FIT_WITHIN)
        return values;
    return narrow_kind(compiler, values, SHAPE_OBJECT,
                       objects_having(compiler, str_from_json(tag)));
}

static const struct values *narrow_one(const struct reading *reading, const struct values *values)
{
    struct compiler *compiler = reading->compiler;
    if (reading->fit == FIT_LOOSELY ||
        (reading->fit == FIT_AROUND && find_tag(reading->schema->json)))
        return narrow_any(reading, values);

    size_t count;
    struct term **branches = read_branches(reading, &count);
    values_list sets = {0};
    for (size_t i = 0; i < count && !compiler_has_failed(compiler); i++) {
        const struct values *only = narrow_to(reading, values, branches[i]);
        for (size_t j = 0; j < count && phrasebook_spend(compiler->book, 1); j++)
            if (j != i && !terms_are_apart_within(compiler, branches[i], branches[j], 2))
                only = take_away(reading, only, branches[j]);
        array_push(&sets, only);
    }
    return join(compiler, &sets);
}

static const struct values *narrow_not(const struct reading *reading, const struct values *values)
{
    return take_away(reading, values, reading_term(reading));
}

static const struct values *narrow_if(const struct reading *reading, const struct values *values)
{
    const struct reading then = reading_at(reading, "then"),
                         otherwise = reading_at(reading, "else");
    if (!reading_value(&then) && !reading_value(&otherwise))
        return values;

    const struct values *passing = narrow_to(reading, values, reading_term(reading));
    if (reading_value(&then))
        passing = narrow_to(reading, passing, reading_term(&then));

    const struct values *failing = values;
    if (reading_value(&otherwise))
        failing = narrow_to(reading, failing, reading_term(&otherwise));
    failing = take_away(reading, failing, reading_term(reading));
    return values_union(reading->compiler, (const struct values *[]){passing, failing}, 2);
}

/* An object either lacks the name, or has it and what depends on it. */
static const struct values *narrow_dependencies(const struct reading *reading,
                                                const struct values *values)
{
    struct compiler *compiler = reading->compiler;
    struct term *table = keywords_read_table(reading);
    const char *key;
    json_t *dependent;
    json_object_foreach (table->json, key, dependent) {
        if (compiler_has_failed(compiler))
            break;

        const struct str name = str_from(key);
        const struct values *with =
            values_with(compiler, compiler->no_value, SHAPE_OBJECT, objects_having(compiler, name));
        if (json_is_array(dependent))
            with = narrow_kind(compiler, with, SHAPE_OBJECT, objects_requiring(reading, dependent));
        else
            with = narrow_to(reading, with, term_member(compiler, table, key));

        const struct values *without = values_with(compiler, compiler->every_value, SHAPE_OBJECT,
                                                   objects_lacking(compiler, name));
        const struct values *either =
            values_union(compiler, (const struct values *[]){with, without}, 2);
        values = values_both(compiler, values, either);
    }
    return values;
}

static const struct values *refuse(const struct reading *reading, const struct values *values)
{
    reading_refuse(reading, "it is not supported");
    return values;
}

static const struct values *check_draft(const struct reading *reading, const struct values *values)
{
    const char *draft = json_string_value(reading_value(reading));
    if (draft && strstr(draft, "json-schema.org/draft-03"))
        reading_refuse(reading, "drafts before 4 are not supported");
    return values;
}

/* Within a stage, steps follow the document, and so then do an object's properties. The type comes
 * first, so that keywords for other types cost nothing. What subtracts comes last, when there is
 * least to subtract from. */
enum stage {
    STAGE_TYPE,
    STAGE_CONDITIONS,
    STAGE_LATE,
    STAGE_SUBTRACTION,
    STAGES
};

static const struct step {
    const char *keywords; /* it is taken once, at the first of these */
    enum stage stage;
    narrowing *narrow;
    bool combines; /* it applies other schemas to the same value */
} steps[] = {
    {"type", STAGE_TYPE, narrow_type},
    {"properties", STAGE_CONDITIONS, narrow_objects},
    {"required|additionalProperties|patternProperties|propertyNames|minProperties|maxProperties|"
     "unevaluatedProperties",
     STAGE_LATE, narrow_other_objects},
    {"items|prefixItems|minItems|maxItems|uniqueItems|contains|unevaluatedItems", STAGE_LATE,
     narrow_arrays},
    {"minLength|maxLength|pattern|format", STAGE_LATE, narrow_strings},
    {"minimum|maximum|exclusiveMinimum|exclusiveMaximum|multipleOf", STAGE_LATE, narrow_numbers},
    {"enum", STAGE_CONDITIONS, narrow_enum},
    {"const", STAGE_CONDITIONS, narrow_const},
    {"$ref", STAGE_CONDITIONS, narrow_reference, .combines = true},
    {"allOf", STAGE_CONDITIONS, narrow_all, .combines = true},
    {"anyOf", STAGE_CONDITIONS, narrow_any, .combines = true},
    {"dependencies", STAGE_LATE, narrow_dependencies, .combines = true},
    {"dependentRequired", STAGE_LATE, narrow_dependencies},
    {"dependentSchemas", STAGE_LATE, narrow_dependencies, .combines = true},
    {"discriminator", STAGE_LATE, narrow_tag},
    {"oneOf", STAGE_SUBTRACTION, narrow_one, .combines = true},
    {"not", STAGE_SUBTRACTION, narrow_not},
    {"if", STAGE_SUBTRACTION, narrow_if, .combines = true},
    {"$dynamicRef|$recursiveRef", STAGE_TYPE, refuse},
    {"$schema", STAGE_TYPE, check_draft},
};

static const struct step *find_step(const char *keyword)
{
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (strstr(steps[i].keywords, keyword) &&
            str_is_among(str_from(keyword), str_from(steps[i].keywords)))
            return &steps[i];
    return NULL;
}

static bool combines_schemas(json_t *schema)
{
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (steps[i].combines && json_object_get(schema, steps[i].keywords))
            return true;
    return false;
}

static const struct values *read_schema(struct compiler *compiler, struct term *schema,
                                        enum fit fit)
{
    if (json_is_boolean(schema->json))
        return json_is_true(schema->json) ? compiler->every_value : compiler->no_value;
    if (!json_is_object(schema->json))
        error_set(phrasebook_error(compiler->book), ERROR_INVALID,
                  "The schema at %s must be an object, true or false.",
                  term_place(compiler, schema));

    struct {
        const struct step *step;
        const char *keyword;
    } found[COUNT_OF(steps)];
    bool is_found[COUNT_OF(steps)] = {0};
    size_t count = 0;
    const char *keyword;
    json_t *value;
    json_object_foreach (schema->json, keyword, value) {
        const struct step *step = phrasebook_spend(compiler->book, 3) ? find_step(keyword) : NULL;
        if (!step || is_found[step - steps])
            continue;
        is_found[step - steps] = true;
        found[count].step = step;
        found[count++].keyword = keyword;
    }

    const struct values *values = compiler->every_value;
    for (enum stage stage = 0; stage < STAGES; stage++) {
        for (size_t i = 0; i < count && !compiler_has_failed(compiler); i++) {
            const struct reading reading = {compiler, fit, schema, found[i].keyword};
            if (found[i].step->stage == stage)
                values = found[i].step->narrow(&reading, values);
        }
    }
    return values;
}

/* What is negated is taken from the other parts, of which more is known than of every value. */
static const struct values *read_parts(struct compiler *compiler, struct term *const *parts,
                                       size_t count, enum fit fit)
{
    const struct values *values = compiler->every_value;
    for (size_t i = 0; i < count; i++)
        if (parts[i]->kind != TERM_NOT)
            values = values_both(compiler, values, keywords_read(compiler, parts[i], fit));

    for (size_t i = 0; i < count; i++) {
        const struct reading origin = {compiler, fit, parts[i]->parent, parts[i]->key};
        if (parts[i]->kind == TERM_NOT)
            values = take_away(&origin, values, parts[i]->parts[0]);
    }
    return values;
}

static const struct values *read_term(struct compiler *compiler, struct term *term, enum fit fit)
{
    switch (term->kind) {
    case TERM_SCHEMA:
        return read_schema(compiler, term, fit);
    case TERM_LITERAL:
        return read_literal(compiler, term);
    case TERM_ALL:
        return read_parts(compiler, term->parts, term->part_count, fit);
    case TERM_NOT:
        break;
    }
    return read_parts(compiler, &term, 1, fit);
}

const struct values *keywords_read(struct compiler *compiler, struct term *term, enum fit fit)
{
    if (term->values[fit])
        return term->values[fit];

    struct error *error = phrasebook_error(compiler->book);
    if (term->is_being_read[fit])
        error_set(
            error, ERROR_INVALID,
            "The schema at %s leads back to itself by `$ref`, with no array or object between.",
            term_place(compiler, term));
    if (compiler->depth >= MAX_SCHEMA_DEPTH)
        error_set(error, ERROR_INVALID,
                  "The schema's references and combinations are more than %d levels deep.",
                  MAX_SCHEMA_DEPTH);
    if (!phrasebook_spend(compiler->book, 1))
        return compiler->no_value;

    term->is_being_read[fit] = true;
    compiler->depth++;
    term->values[fit] = read_term(compiler, term, fit);
    compiler->depth--;
    return term->values[fit];
}

struct term *keywords_read_table(const struct reading *reading)
{
    const json_t *table = reading_value(reading);
    if (table && !json_is_object(table))
        reading_reject(reading, "must be an object");
    return reading_term(reading);
}

struct term *keywords_read_rest(const struct reading *reading, const char *additional,
                                const char *unevaluated)
{
    const struct reading first = reading_at(reading, additional);
    if (reading_value(&first))
        return reading_term(&first);

    const struct reading second = reading_at(reading, unevaluated);
    struct term *anything = reading->compiler->anything;
    struct term *rest = reading_value(&second) ? reading_term(&second) : anything;
    if (rest != anything && combines_schemas(reading->schema->json))
        reading_refuse(&second, "it stands beside a keyword that combines schemas");
    return rest;
}
