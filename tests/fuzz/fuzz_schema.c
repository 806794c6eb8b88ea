/* Compiles a JSON Schema, for an answer or for a tool's arguments, and walks it. */
#include "fuzz/fuzz.h"
#include "fuzz/walk.h"
#include "text/schema/schema.h"

/* Jansson refuses two things that are JSON. */
static void check_json(struct str text, bool must_be_object)
{
    json_error_t why;
    json_t *value = json_loadb(text.data, text.size,
                               JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &why);
    if (value)
        assert(json_is_object(value) || !must_be_object);
    else
        assert(json_error_code(&why) == json_error_null_byte_in_key ||
               json_error_code(&why) == json_error_numeric_overflow);
    json_decref(value);
}

static void list_properties(json_t *schema, struct schema_options options)
{
    struct error error = {0};
    struct phrasebook *book = walk_open_book(&error);
    schema_property_list properties = {0};
    schema_list_properties(book, schema, options, &properties);
    phrasebook_free(book);
    array_free(&properties);
    fuzz_outcome(!error.kind, &error);
}

void fuzz_one(struct str input)
{
    struct random dice = fuzz_random(input);
    json_t *schema = fuzz_next_json(&input);
    if (!schema)
        return;
    const struct schema_options options = {.is_compact = random_below(&dice, 2)};
    const bool is_for_tool = random_below(&dice, 4) == 0;
    if (is_for_tool)
        list_properties(schema, options);

    struct error error = {0};
    struct phrasebook *book = walk_open_book(&error);
    const phrase root = is_for_tool ? schema_object_phrase(book, schema, options)
                                    : schema_phrase(book, schema, options);
    struct buffer text = {0};
    if (walk(book, root, dice, &text))
        check_json(buffer_str(&text), is_for_tool);
    buffer_free(&text);
    json_decref(schema);
}
