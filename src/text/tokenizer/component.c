/* Checked access to the fields of a component, and the walk over a stage. */
#include "text/tokenizer/component.h"

#include "text/tokenizer/unicode.h"

enum {
    MAX_COMPONENTS = 64
};

struct stage_walk {
    const struct component_stage *stage;
    void *target;
    int components;
};

static void read_component(struct stage_walk *walk, struct component component)
{
    struct error *error = component.error;
    const struct str name = component_string(component, "type");
    if (++walk->components > MAX_COMPONENTS)
        error_set(error, ERROR_TOO_LARGE, "more than %d components", MAX_COMPONENTS);
    if (error->kind)
        return;

    if (str_equal(name, STR("Sequence"))) {
        const json_t *members = component_array(component, walk->stage->sequence_key);
        for (size_t i = 0; i < json_array_size(members) && !error->kind; i++)
            read_component(walk, (struct component){json_array_get(members, i), error});
        return;
    }

    const struct component_type *type = walk->stage->types;
    while (type->name && !str_equal(name, str_from(type->name)))
        type++;
    if (!type->name) {
        error_set(error, ERROR_UNSUPPORTED, "%.*s is not supported", STR_ARGS(name));
        return;
    }
    type->read(walk->target, component);
    if (error->kind)
        error_prefix(error, "%s", type->name);
}

bool component_read_stage(const json_t *root, const struct component_stage *stage, void *target,
                          struct error *error)
{
    const json_t *json = json_object_get(root, stage->key);
    if (json && !json_is_null(json))
        read_component(&(struct stage_walk){stage, target}, (struct component){json, error});
    if (error->kind)
        error_prefix(error, "%s", stage->key);
    return !error->kind;
}

bool component_has(struct component component, const char *key)
{
    const json_t *value = json_object_get(component.json, key);
    return value && !json_is_null(value);
}

static void expect(struct component component, const char *key, const char *what)
{
    error_set(component.error, ERROR_MALFORMED, "\"%s\" must be %s", key, what);
}

bool component_flag(struct component component, const char *key, bool otherwise)
{
    if (!component_has(component, key))
        return otherwise;
    const json_t *value = json_object_get(component.json, key);
    if (!json_is_boolean(value))
        expect(component, key, "true or false");
    return json_is_true(value);
}

struct str component_string(struct component component, const char *key)
{
    const json_t *value = json_object_get(component.json, key);
    if (json_is_string(value))
        return str_from_json(value);
    expect(component, key, "a string");
    return STR("");
}

const json_t *component_array(struct component component, const char *key)
{
    const json_t *value = json_object_get(component.json, key);
    if (json_is_array(value))
        return value;
    expect(component, key, "an array");
    return NULL;
}

struct str component_character(struct component component, const char *key)
{
    const struct str text = component_string(component, key);
    if (text.size == 0 || unicode_width(text.data[0]) != text.size)
        expect(component, key, "one character");
    return text;
}

int component_choice(struct component component, const char *key, const char *const *names)
{
    const struct str value = component_string(component, key);
    for (int i = 0; names[i]; i++) {
        if (str_equal(value, str_from(names[i])))
            return i;
    }
    error_set(component.error, ERROR_UNSUPPORTED, "the %s \"%.*s\" is not supported", key,
              STR_ARGS(value));
    return 0;
}

int32_t component_number(const json_t *value, const char *what, struct error *error)
{
    const double number = json_is_number(value) ? json_number_value(value) : -1;
    if (number >= 0 && number <= MAX_TOKEN_ID && number == (int32_t)number)
        return (int32_t)number;
    error_set(error, ERROR_MALFORMED, "%s must be a whole number from 0 to %d", what, MAX_TOKEN_ID);
    return 0;
}
