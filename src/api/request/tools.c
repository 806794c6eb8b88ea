/* Checks tools and earlier calls, and brings the calls into the shape that templates expect. */
#include "api/request/tools.h"

#include <xxhash.h>

#include "api/errors.h"

/* Tools, calls and a named choice all have this shape. NULL on failure. */
static json_t *read_function(const json_t *holder, struct error *error)
{
    const json_t *type = fields_find(holder, "type");
    json_t *function = fields_find(holder, "function");
    if (json_is_string(type) && !str_equal(str_from_json(type), STR("function")))
        error_set(error, ERROR_UNSUPPORTED, "the type '%.40s' is not supported, only 'function'",
                  json_string_value(type));
    else if (!json_is_string(fields_find(function, "name")))
        error_set(error, ERROR_MALFORMED, "expected an object with a `function` that has a `name`");
    return error->kind ? NULL : function;
}

static bool is_name(struct str name)
{
    for (size_t i = 0; i < name.size; i++) {
        if (!format_is_name_byte(name.data[i]))
            return false;
    }
    return name.size > 0 && name.size <= MAX_NAME_SIZE && str_trim(name).size == name.size;
}

static bool add_tool(json_t *tools, const json_t *tool, struct error *error)
{
    json_t *function = read_function(tool, error);
    if (!function)
        return false;
    const struct str name = str_from_json(fields_find(function, "name"));
    json_t *parameters = fields_find(function, "parameters"),
           *strict = fields_find(function, "strict");
    if (!is_name(name))
        return error_fail(error, ERROR_INVALID,
                          "a name must have 1 to %d bytes, with no control character, none of "
                          "<>[]{}\"\\ and no space at its ends",
                          MAX_NAME_SIZE);
    if (json_object_get(tools, name.data))
        return error_fail(error, ERROR_INVALID, "another tool has the name '%s'", name.data);
    if (parameters && !json_is_object(parameters))
        return error_fail(error, ERROR_MALFORMED, "`parameters` must be an object");
    if (strict && !json_is_boolean(strict))
        return error_fail(error, ERROR_MALFORMED, "`strict` must be true or false");

    json_object_set_new(tools, name.data,
                        json_pack("{s:O*, s:O*}", "parameters", parameters, "strict", strict));
    return true;
}

static bool has_strict_tool(json_t *tools)
{
    const char *name;
    json_t *tool;
    json_object_foreach (tools, name, tool) {
        if (json_is_true(json_object_get(tool, "strict")))
            return true;
    }
    return false;
}

static bool read_named_choice(struct reply_style *style, const json_t *choice, struct error *error)
{
    const json_t *function = read_function(choice, error);
    if (!function) {
        error_prefix(error, "must be none, auto, required or a function");
        errors_blame(error, "tool_choice");
        return false;
    }
    const struct str name = str_from_json(fields_find(function, "name"));
    json_t *tool = is_name(name) ? json_object_get(style->tools, name.data) : NULL;
    if (!tool)
        return field_fail(error, ERROR_INVALID, "tool_choice",
                          "names '%.60s', which is not among `tools`", name.data);

    json_t *alone = json_pack("{s:O}", name.data, tool);
    json_decref(style->tools);
    style->tools = alone;
    style->calls = CALLS_ONLY;
    style->is_single = true;
    return true;
}

static bool read_choice(struct reply_style *style, const json_t *choice, struct error *error)
{
    const struct str word = choice ? str_from_json(choice) : STR("auto");
    const bool has_tools = json_object_size(style->tools) > 0;
    if (str_equal(word, STR("none")) || (str_equal(word, STR("auto")) && !has_tools))
        style->calls = CALLS_NONE;
    else if (str_equal(word, STR("auto")))
        style->calls = has_strict_tool(style->tools) ? CALLS_AFTER_TEXT : CALLS_FREE;
    else if (str_equal(word, STR("required")))
        style->calls = CALLS_ONLY;
    else
        return read_named_choice(style, choice, error);
    return has_tools || style->calls == CALLS_NONE ||
           field_fail(error, ERROR_INVALID, "tool_choice", "needs `tools`");
}

bool tools_read(struct reply_style *style, const struct api *api, const struct fields *fields,
                struct error *error)
{
    const size_t count = json_array_size(fields->tools);
    if (count > (size_t)api->settings.limits.max_tools)
        return field_fail(error, ERROR_INVALID, "tools",
                          "may hold at most %d tools (--max-tools), not %zu",
                          api->settings.limits.max_tools, count);

    style->tools = count > 0 ? json_object() : NULL;
    style->is_single = !fields->parallel_tool_calls;
    for (size_t i = 0; i < count; i++) {
        if (!add_tool(style->tools, json_array_get(fields->tools, i), error)) {
            error_prefix(error, "`tools[%zu]`", i);
            error_name_field(error, "tools");
            return false;
        }
    }
    return read_choice(style, fields->tool_choice, error);
}

json_t *tools_to_show(const struct api *api, const struct fields *fields)
{
    const bool is_excluded = api->settings.exclude_unwanted_tools &&
                             str_equal(str_from_json(fields->tool_choice), STR("none"));
    return json_array_size(fields->tools) > 0 && !is_excluded ? fields->tools : NULL;
}

bool tools_check_shown(const struct reply_style *style, struct str text, struct error *error)
{
    const char *name;
    json_t *tool;
    json_object_foreach (style->tools, name, tool) {
        if (str_find(text, str_from(name)) == STR_NOT_FOUND)
            return field_fail(error, ERROR_INVALID, "tools",
                              "would not reach the model, since its chat template leaves out "
                              "'%.60s'. Describe the tools in the first, system message, or serve "
                              "with a --chat-template that prints them.",
                              name);
    }
    return true;
}

/* A conversation may have begun with another model, whose ids this template would refuse. */
static json_t *fit_id(const struct call_history *history, json_t *id)
{
    const struct str text = str_from_json(id);
    if (!json_is_string(id))
        return NULL;
    if (!history->format || !history->format->has_short_ids || text.size == SHORT_ID_SIZE)
        return json_incref(id);

    struct buffer digest = {0};
    format_write_id(history->format, XXH3_64bits(text.data, text.size), &digest);
    json_t *fitted = json_string(digest.data);
    buffer_free(&digest);
    return fitted;
}

static json_t *read_arguments(struct call_history *history, json_t *given, struct error *error)
{
    const struct str text = str_from_json(given);
    if (json_is_object(given))
        return json_incref(given);
    if (!given ||
        (json_is_string(given) && (str_trim(text).size == 0 || str_equal(text, STR("null")))))
        return json_object();
    if (!body_count(text, history->limits, &history->counts, error))
        return NULL;

    json_error_t why = {0};
    json_t *parsed = text.data ? json_loadb(text.data, text.size, JSON_ALLOW_NUL, &why) : NULL;
    if (json_is_object(parsed))
        return parsed;
    json_decref(parsed);
    error_set(error, ERROR_MALFORMED, "`arguments` must be the text of a JSON object%s%s",
              why.text[0] ? ": " : "", why.text);
    return NULL;
}

static bool add_call(struct call_history *history, const json_t *call, json_t *calls,
                     struct error *error)
{
    const json_t *function = read_function(call, error);
    json_t *arguments =
        function ? read_arguments(history, fields_find(function, "arguments"), error) : NULL;
    if (!arguments)
        return false;
    json_array_append_new(calls, json_pack("{s:o*, s:s, s:{s:O, s:o}}", "id",
                                           fit_id(history, fields_find(call, "id")), "type",
                                           "function", "function", "name",
                                           fields_find(function, "name"), "arguments", arguments));
    return true;
}

bool tools_pass_on(struct call_history *history, const json_t *message, json_t *for_template,
                   struct error *error)
{
    json_t *id = fit_id(history, fields_find(message, "tool_call_id"));
    if (id)
        json_object_set_new(for_template, "tool_call_id", id);

    const json_t *given = fields_find(message, "tool_calls");
    if (given && !json_is_array(given))
        return error_fail(error, ERROR_MALFORMED, "tool_calls must be a list");
    if (json_array_size(given) == 0)
        return true;
    if (!history->is_rendered)
        return error_fail(error, ERROR_INVALID,
                          "the chat template would leave out tool_calls; see --chat-template");

    json_t *calls = json_array();
    json_object_set_new(for_template, "tool_calls", calls);
    for (size_t i = 0; i < json_array_size(given); i++) {
        if (!add_call(history, json_array_get(given, i), calls, error)) {
            error_prefix(error, "`tool_calls[%zu]`", i);
            return false;
        }
    }
    return true;
}
