/* Reads the keywords for objects, and intersects and subtracts their shapes. */
#include "text/schema/objects.h"

#include "text/schema/keywords.h"
#include "text/schema/strings.h"

typedef ARRAY(struct property) property_list;

static const struct object_shape every_object = {.extent = {0, INT32_MAX}};

static int compare_names(const void *left, const void *right)
{
    const struct str a = (*(const struct property *const *)left)->name;
    const struct str b = (*(const struct property *const *)right)->name;
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return memcmp(a.data, b.data, a.size);
}

static struct property *find_listed(const struct object_shape *object, struct str name)
{
    if (object->count == 0)
        return NULL;

    const struct property *key = &(struct property){name};
    struct property **found =
        bsearch(&key, object->by_name, object->count, sizeof key, compare_names);
    return found ? *found : NULL;
}

/* What is asked of a property, listed or not. */
static struct property describe(struct compiler *compiler, const struct object_shape *object,
                                struct str name)
{
    phrasebook_spend(compiler->book, 1 + object->rule_count + name.size / 64);
    const struct property *listed = find_listed(object, name);
    if (listed)
        return *listed;

    struct property property = {name, compiler->anything};
    for (size_t i = 0; i < object->rule_count && !compiler_has_failed(compiler); i++)
        if (strings_include(compiler, object->rules[i].names, name))
            property.value = term_both(compiler, property.value, object->rules[i].value);
    return property;
}

/* Gives it a copy of the properties, the declared ones first, and frees the list. */
static void set_properties(struct compiler *compiler, struct object_shape *object,
                           property_list *list)
{
    object->properties = compiler_alloc(compiler, list->count, sizeof *object->properties);
    object->by_name = compiler_alloc(compiler, list->count, sizeof *object->by_name);
    object->count = 0;
    for (int is_declared = 1; is_declared >= 0; is_declared--)
        for (size_t i = 0; i < list->count; i++)
            if (list->items[i].is_declared == is_declared)
                object->properties[object->count++] = list->items[i];
    array_free(list);

    for (size_t i = 0; i < object->count; i++) {
        phrasebook_spend(compiler->book, object->properties[i].name.size / 64);
        object->by_name[i] = &object->properties[i];
    }
    qsort(object->by_name, object->count, sizeof *object->by_name, compare_names);
}

/* Gives it a copy of the rules, and frees the list. */
static void set_rules(struct compiler *compiler, struct object_shape *object, name_rule_list *list)
{
    object->rules = compiler_alloc(compiler, list->count, sizeof *object->rules);
    object->rule_count = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].names != NO_TEXT && list->items[i].value != compiler->anything)
            object->rules[object->rule_count++] = list->items[i];
    array_free(list);
}

static struct shape *keep(struct compiler *compiler, struct object_shape object)
{
    int32_t required = 0;
    for (size_t i = 0; i < object.count; i++) {
        if (object.properties[i].is_required && object.properties[i].value == compiler->nothing)
            return NULL;
        required += object.properties[i].is_required;
    }
    object.extent.least = MAX_OF(object.extent.least, required);
    if (extent_is_empty(object.extent))
        return NULL;

    struct shape *shape = compiler_alloc(compiler, 1, sizeof *shape);
    shape->object = object;
    return shape;
}

/* The same objects, but for what is asked of one property. */
static struct object_shape change(struct compiler *compiler, struct object_shape object,
                                  struct property property)
{
    property_list list = {0};
    for (size_t i = 0; i < object.count; i++) {
        const bool is_it = str_equal(object.properties[i].name, property.name);
        array_push(&list, is_it ? property : object.properties[i]);
    }
    if (!find_listed(&object, property.name))
        array_push(&list, property);
    set_properties(compiler, &object, &list);
    return object;
}

static struct shape *every(struct compiler *compiler)
{
    return keep(compiler, every_object);
}

static struct property meet_properties(struct compiler *compiler, struct property a,
                                       struct property b)
{
    return (struct property){
        .name = a.name,
        .value = term_both(compiler, a.value, b.value),
        .is_required = a.is_required || b.is_required,
        .is_declared = a.is_declared || b.is_declared,
    };
}

static struct shape *both(struct compiler *compiler, struct shape *first, struct shape *second)
{
    const struct object_shape *a = &first->object, *b = &second->object;
    property_list properties = {0};
    for (size_t i = 0; i < a->count; i++) {
        const struct property ours = a->properties[i], theirs = describe(compiler, b, ours.name);
        if (ours.is_declared || !find_listed(b, ours.name))
            array_push(&properties, meet_properties(compiler, ours, theirs));
    }
    for (size_t i = 0; i < b->count; i++) {
        const struct property theirs = b->properties[i], ours = describe(compiler, a, theirs.name);
        if (!ours.is_declared)
            array_push(&properties, meet_properties(compiler, ours, theirs));
    }

    name_rule_list rules = {0};
    for (size_t i = 0; i < a->rule_count; i++)
        array_push(&rules, a->rules[i]);
    for (size_t i = 0; i < b->rule_count; i++)
        array_push(&rules, b->rules[i]);

    struct object_shape object = {
        .extent = extent_both(a->extent, b->extent),
        .least_by = a->extent.least > b->extent.least ? a->least_by : b->least_by,
        .lists_names = a->lists_names || b->lists_names,
        .expects_other_names = a->expects_other_names || b->expects_other_names,
    };
    set_properties(compiler, &object, &properties);
    set_rules(compiler, &object, &rules);
    return keep(compiler, object);
}

/* Whether `a` requires a property that no object of `b` can have in the same way. */
static bool requires_other(struct compiler *compiler, const struct object_shape *a,
                           const struct object_shape *b, int depth)
{
    phrasebook_spend(compiler->book, a->count / 64);
    for (size_t i = 0; i < a->count; i++) {
        const struct property *ours = &a->properties[i];
        if (ours->is_required &&
            terms_are_apart_within(compiler, ours->value, describe(compiler, b, ours->name).value,
                                   depth))
            return true;
    }
    return false;
}

static bool are_apart(struct compiler *compiler, struct shape *a, struct shape *b, int depth)
{
    return extent_is_empty(extent_both(a->object.extent, b->object.extent)) ||
           requires_other(compiler, &a->object, &b->object, depth) ||
           requires_other(compiler, &b->object, &a->object, depth);
}

static void add_piece(struct compiler *compiler, struct object_shape object, shape_list *pieces)
{
    struct shape *piece = keep(compiler, object);
    if (piece)
        array_push(pieces, piece);
}

/* Moves the objects whose property is not as `wanted` from `left` to the pieces. */
static void split_by_property(const struct reading *reading, struct object_shape *left,
                              struct property wanted, shape_list *pieces)
{
    struct compiler *compiler = reading->compiler;
    struct property property = describe(compiler, left, wanted.name);
    if (wanted.is_required && !property.is_required) {
        struct property absent = property;
        absent.value = compiler->nothing;
        add_piece(compiler, change(compiler, *left, absent), pieces);
        property.is_required = true;
        *left = change(compiler, *left, property);
    }
    if (term_implies(compiler, property.value, wanted.value))
        return;

    struct property wrong = property;
    wrong.is_required = true;
    if (terms_are_apart(compiler, property.value, wanted.value)) {
        property.value = compiler->nothing;
    } else {
        wrong.value = term_both(compiler, property.value, term_not(reading, wanted.value));
        property.value = term_both(compiler, property.value, wanted.value);
    }
    add_piece(compiler, change(compiler, *left, wrong), pieces);
    *left = change(compiler, *left, property);
}

/* No shape says that some property, by whatever name, is wrong. So none may be. */
static bool keeps_rules(struct compiler *compiler, const struct object_shape *object,
                        const struct object_shape *other)
{
    if (other->rule_count == 0)
        return true;

    name_rule_list sets = objects_sort_other_names(compiler, object);
    bool keeps = true;
    for (size_t i = 0; i < sets.count; i++)
        for (size_t j = 0; j < other->rule_count && keeps; j++)
            keeps = phrasebook_spend(compiler->book, 1) &&
                    (term_implies(compiler, sets.items[i].value, other->rules[j].value) ||
                     strings_are_apart(compiler, sets.items[i].names, other->rules[j].names));
    array_free(&sets);
    return keeps;
}

/* Each piece fails one condition of `b`, and meets those before it. */
static bool subtract(const struct reading *reading, struct shape *a, struct shape *b,
                     shape_list *pieces)
{
    struct compiler *compiler = reading->compiler;
    const struct object_shape *from = &a->object, *taken = &b->object;
    struct object_shape left = *from;
    for (size_t i = 0; i < taken->count && !compiler_has_failed(compiler); i++)
        split_by_property(reading, &left, taken->properties[i], pieces);
    for (size_t i = 0; i < from->count && !compiler_has_failed(compiler); i++) {
        const struct str name = from->properties[i].name;
        if (!find_listed(taken, name))
            split_by_property(reading, &left, describe(compiler, taken, name), pieces);
    }
    if (!keep(compiler, left))
        return true;

    struct object_shape few = left, many = left;
    few.extent = extent_both(left.extent, extent_below(taken->extent));
    many.extent = extent_both(left.extent, extent_above(taken->extent));
    many.least_by = reading->schema;
    add_piece(compiler, few, pieces);
    add_piece(compiler, many, pieces);
    return keeps_rules(compiler, &left, taken);
}

const struct shape_operations object_operations = {every, both, are_apart, subtract};

static void add_set(struct compiler *compiler, name_rule_list *sets, struct name_rule set)
{
    if (set.value != compiler->nothing && !phrase_is_void(compiler->book, set.names))
        array_push(sets, set);
}

name_rule_list objects_sort_other_names(struct compiler *compiler,
                                        const struct object_shape *object)
{
    name_rule_list sets = {0};
    array_push(&sets, (struct name_rule){compiler->any_text, compiler->anything});
    for (size_t i = 0; i < object->rule_count; i++) {
        const struct name_rule rule = object->rules[i];
        name_rule_list finer = {0};
        for (size_t j = 0; j < sets.count && phrasebook_spend(compiler->book, 1); j++) {
            const struct name_rule set = sets.items[j];
            const phrase inside = strings_both(compiler, set.names, rule.names);
            const phrase outside = strings_without(compiler, set.names, rule.names);
            add_set(compiler, &finer,
                    (struct name_rule){inside, term_both(compiler, set.value, rule.value)});
            add_set(compiler, &finer, (struct name_rule){outside, set.value});
        }
        array_free(&sets);
        sets = finer;
    }
    if (sets.count == 0 || object->count == 0)
        return sets;

    phrase *names = compiler_alloc(compiler, object->count, sizeof *names);
    for (size_t i = 0; i < object->count; i++)
        names[i] = phrase_text(compiler->book, object->properties[i].name);
    const phrase listed = phrase_choice(compiler->book, names, object->count);

    name_rule_list unlisted = {0};
    for (size_t i = 0; i < sets.count; i++) {
        const phrase others = strings_without(compiler, sets.items[i].names, listed);
        add_set(compiler, &unlisted, (struct name_rule){others, sets.items[i].value});
    }
    array_free(&sets);
    return unlisted;
}

struct shape *objects_having(struct compiler *compiler, struct str name)
{
    const struct property present = {name, compiler->anything, .is_required = true};
    return keep(compiler, change(compiler, every_object, present));
}

struct shape *objects_lacking(struct compiler *compiler, struct str name)
{
    return keep(compiler,
                change(compiler, every_object, (struct property){name, compiler->nothing}));
}

struct shape *objects_requiring(const struct reading *reading, const json_t *names)
{
    struct compiler *compiler = reading->compiler;
    if (!json_is_array(names))
        reading_reject(reading, "must be a list of names");

    property_list list = {0};
    size_t index;
    const json_t *name;
    json_array_foreach (names, index, name) {
        if (!json_is_string(name))
            reading_reject(reading, "must be a list of names");
        if (!phrasebook_spend(compiler->book, 1))
            break;
        array_push(&list, (struct property){str_from_json(name), compiler->anything, true});
    }
    struct object_shape object = every_object;
    set_properties(compiler, &object, &list);

    /* A name that is given twice counts once. */
    for (size_t i = 0; i < object.count; i++)
        if (find_listed(&object, object.properties[i].name) == &object.properties[i])
            array_push(&list, object.properties[i]);
    set_properties(compiler, &object, &list);
    return keep(compiler, object);
}

struct shape *objects_literal(struct compiler *compiler, struct term *literal)
{
    property_list properties = {0};
    const char *name;
    json_t *value;
    json_object_foreach (literal->json, name, value) {
        const struct property property = {
            .name = str_from(name),
            .value = term_member(compiler, literal, name),
            .is_required = true,
            .is_declared = true,
        };
        array_push(&properties, property);
    }

    name_rule_list rules = {0};
    array_push(&rules, (struct name_rule){compiler->any_text, compiler->nothing});
    struct object_shape object = every_object;
    set_properties(compiler, &object, &properties);
    set_rules(compiler, &object, &rules);
    return keep(compiler, object);
}

/* Appends the rules of `patternProperties`, and returns the names that they cover. The more names
 * a rule has, the fewer objects keep it, so its pattern is read with the opposite fit. */
static phrase read_patterns(const struct reading *reading, name_rule_list *rules)
{
    struct compiler *compiler = reading->compiler;
    const struct reading here = reading_at(reading, "patternProperties");
    const struct reading opposite = {compiler, fit_opposite(here.fit), here.schema, here.keyword};
    struct term *table = keywords_read_table(&here);

    phrase_list covered = {0};
    const char *pattern;
    json_t *value;
    json_object_foreach (table->json, pattern, value) {
        const phrase names = strings_matching(&opposite, str_from(pattern));
        array_push(rules, (struct name_rule){names, term_member(compiler, table, pattern)});
        array_push(&covered, strings_matching(&here, str_from(pattern)));
    }

    const phrase all =
        covered.count ? phrase_choice(compiler->book, covered.items, covered.count) : NO_TEXT;
    array_free(&covered);
    return all;
}

static void read_name_limit(const struct reading *reading, name_rule_list *rules)
{
    struct compiler *compiler = reading->compiler;
    const struct reading here = reading_at(reading, "propertyNames");
    if (!reading_value(&here))
        return;

    const phrase allowed = keywords_read(compiler, reading_term(&here), reading->fit)->strings;
    const phrase others = strings_without(compiler, compiler->any_text, allowed);
    array_push(rules, (struct name_rule){others, compiler->nothing});
}

static void read_intent(const struct reading *reading, struct object_shape *object)
{
    static const char *const about_other_names[] = {"additionalProperties", "unevaluatedProperties",
                                                    "patternProperties", "propertyNames"};
    json_t *schema = reading->schema->json;
    for (size_t i = 0; i < COUNT_OF(about_other_names); i++)
        object->expects_other_names |= json_object_get(schema, about_other_names[i]) != NULL;

    /* An empty table is a function without arguments at the root, but often any object within. */
    const json_t *table = json_object_get(schema, "properties");
    object->lists_names =
        json_object_size(table) > 0 || (table && reading->schema == reading->compiler->root);
}

struct shape *objects_read(const struct reading *reading)
{
    struct compiler *compiler = reading->compiler;
    struct object_shape object = {.least_by = reading->schema};
    object.extent.least = reading_count(reading, "minProperties", 0);
    object.extent.most = reading_count(reading, "maxProperties", INT32_MAX);
    read_intent(reading, &object);

    /* These rules hold for declared properties too. */
    name_rule_list rules = {0};
    read_name_limit(reading, &rules);
    const phrase covered = read_patterns(reading, &rules);
    const struct object_shape general = {.rules = rules.items, .rule_count = rules.count};

    const struct reading declared = reading_at(reading, "properties");
    struct term *table = keywords_read_table(&declared);
    property_list properties = {0};
    const char *name;
    json_t *value;
    json_object_foreach (table->json, name, value) {
        if (compiler_has_failed(compiler))
            break;
        struct property property = describe(compiler, &general, str_from(name));
        property.value = term_both(compiler, term_member(compiler, table, name), property.value);
        property.is_declared = true;
        array_push(&properties, property);
    }
    set_properties(compiler, &object, &properties);

    struct term *rest =
        keywords_read_rest(reading, "additionalProperties", "unevaluatedProperties");
    const phrase uncovered = strings_without(compiler, compiler->any_text, covered);
    array_push(&rules, (struct name_rule){uncovered, rest});
    set_rules(compiler, &object, &rules);

    struct shape *shape = keep(compiler, object);
    const struct reading required = reading_at(reading, "required");
    if (!shape || !reading_value(&required))
        return shape;
    struct shape *names = objects_requiring(&required, reading_value(&required));
    return names ? both(compiler, shape, names) : NULL;
}
