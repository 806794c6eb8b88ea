/* Bounds a body's JSON, and parses it. */
#include "api/body.h"

#include <math.h>

/* Counts before anything is allocated. Whether the syntax is right is left to the parser. */
static bool check_counts(struct str body, struct error *error)
{
    size_t values = 0, containers = 0;
    bool in_string = false;
    for (size_t i = 0; i < body.size; i++) {
        const char byte = body.data[i];
        if (byte == '"') {
            in_string = !in_string;
        } else if (in_string) {
            i += byte == '\\';
        } else {
            values += byte == ',' || byte == ':';
            containers += byte == '{' || byte == '[';
        }
    }

    if (containers > MAX_JSON_CONTAINERS)
        return error_fail(error, ERROR_TOO_LARGE, "The body may hold at most %d objects and lists.",
                          MAX_JSON_CONTAINERS);
    if (values > MAX_JSON_VALUES)
        return error_fail(error, ERROR_TOO_LARGE, "The body may hold at most %d keys and values.",
                          MAX_JSON_VALUES);
    return true;
}

/* Jansson does not say where it was, so the body is read again with every number as a real. */
static void blame_large_number(struct str body, struct error *error)
{
    json_t *json = json_loadb(body.data, body.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    const char *field;
    json_t *value;
    json_object_foreach (json, field, value) {
        if (fabs(json_number_value(value)) >= 0x1p63) {
            error_set(error, ERROR_INVALID, "`%.60s` does not fit in a signed 64-bit integer",
                      field);
            error_name_field(error, field);
        }
    }
    json_decref(json);
}

json_t *body_parse(struct str body, struct error *error)
{
    const struct str byte_order_mark = STR("\xEF\xBB\xBF");
    if (str_starts_with(body, byte_order_mark))
        body = str_slice(body, byte_order_mark.size, body.size);
    if (!check_counts(body, error))
        return NULL;

    json_error_t why;
    json_t *json = json_loadb(body.data, body.size, JSON_ALLOW_NUL | JSON_DECODE_ANY, &why);
    if (json_is_object(json))
        return json;

    if (!json && json_error_code(&why) == json_error_numeric_overflow)
        blame_large_number(body, error);
    if (json)
        error_set(error, ERROR_MALFORMED, "The body must be a JSON object.");
    else
        error_set(error, ERROR_MALFORMED, "The body is not valid JSON at line %d, column %d: %s",
                  why.line, why.column, why.text);
    json_decref(json);
    return NULL;
}
