/* Bounds a body's JSON, and parses it. */
#include "api/request/body.h"

#include <math.h>

#include "base/memory.h"

enum {
    VALUES_PER_CONTAINER = 16
};

bool body_count(struct str body, const struct api_limits *limits, struct json_size *counts,
                struct error *error)
{
    json_size_add(counts, body);
    const size_t most = limits->max_json_values;
    if (counts->depth > limits->max_json_depth)
        return error_fail(error, ERROR_INVALID,
                          "The body's JSON may be nested at most %d deep (--max-json-depth).",
                          limits->max_json_depth);
    if (counts->containers > DIVIDE_UP(most, VALUES_PER_CONTAINER))
        return error_fail(error, ERROR_TOO_LARGE,
                          "The body may hold at most %zu objects and lists, a sixteenth of "
                          "--max-json-values.",
                          DIVIDE_UP(most, VALUES_PER_CONTAINER));
    if (counts->values > most)
        return error_fail(error, ERROR_TOO_LARGE,
                          "The body may hold at most %zu keys and values (--max-json-values).",
                          most);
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

static bool check_room(struct json_size counts, struct error *error)
{
    if (json_size_check_room(counts, error))
        return true;
    error_prefix(error, "The body cannot be parsed");
    return false;
}

json_t *body_parse(struct str body, const struct api_limits *limits, struct error *error)
{
    body = str_skip_byte_order_mark(body);
    struct json_size counts = {0};
    if (!body_count(body, limits, &counts, error) || !check_room(counts, error))
        return NULL;

    json_error_t why;
    json_t *json = json_loadb(body.data, body.size, JSON_ALLOW_NUL | JSON_DECODE_ANY, &why);
    if (json_is_object(json))
        return json;

    if (!json && json_error_code(&why) == json_error_numeric_overflow) {
        blame_large_number(body, error);
        error_set(error, ERROR_INVALID,
                  "The number at line %d, column %d is too large: an integer must fit in 64 bits "
                  "with a sign, so write a larger one as 1e19.",
                  why.line, why.column);
    }
    if (json)
        error_set(error, ERROR_MALFORMED, "The body must be a JSON object.");
    else
        error_set(error, ERROR_MALFORMED, "The body is not valid JSON at line %d, column %d: %s",
                  why.line, why.column, why.text);
    json_decref(json);
    return NULL;
}
