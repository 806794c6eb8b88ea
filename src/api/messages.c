/* Brings OpenAI's messages into the shape that a chat template expects, and renders them. */
#include "api/messages.h"

#include "api/errors.h"

/* The members that reach the template besides role and content. Templates know the model's earlier
 * reasoning under either name. */
static const struct {
    const char *from, *to;
} passed_on[] = {
    {"name", "name"},
    {"tool_call_id", "tool_call_id"},
    {"reasoning_content", "reasoning"},
    {"reasoning_content", "reasoning_content"},
    {"reasoning", "reasoning"},
    {"reasoning", "reasoning_content"},
};

static bool add_part(json_t *parts, json_t *part, struct error *error)
{
    const char *type = json_string_value(json_object_get(part, "type"));
    if (type && strcmp(type, "text") != 0)
        return error_fail(error, ERROR_UNSUPPORTED, "content of type '%.40s' is not supported",
                          type);

    json_t *text = json_is_object(part) ? json_object_get(part, "text") : part;
    if (!json_is_string(text))
        return error_fail(error, ERROR_MALFORMED,
                          "content must be a string, or a list of parts that each have a text");
    json_array_append_new(parts, json_pack("{s:s, s:O}", "type", "text", "text", text));
    return true;
}

static bool read_parts(json_t *content, json_t *parts, struct error *error)
{
    if (!json_is_array(content))
        return !content || json_is_null(content) || add_part(parts, content, error);

    for (size_t i = 0; i < json_array_size(content); i++) {
        if (!add_part(parts, json_array_get(content, i), error))
            return false;
    }
    return true;
}

static json_t *join_parts(const json_t *parts)
{
    struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        if (i > 0)
            buffer_append_byte(&text, '\n');
        buffer_append(&text, fields_text(json_object_get(json_array_get(parts, i), "text")));
    }
    json_t *joined = json_stringn_nocheck(buffer_str(&text).data, text.size);
    buffer_free(&text);
    return joined;
}

static bool add_message(json_t *conversation, const json_t *message, bool takes_parts,
                        struct error *error)
{
    json_t *role = json_object_get(message, "role");
    if (!json_is_string(role))
        return error_fail(error, ERROR_MALFORMED, "expected an object whose role is a string");
    if (json_array_size(json_object_get(message, "tool_calls")) > 0)
        return error_fail(error, ERROR_UNSUPPORTED, "tool_calls is not supported");
    if (json_object_size(json_object_get(message, "function_call")) > 0)
        return error_fail(error, ERROR_UNSUPPORTED, "function_call is not supported");

    json_t *parts = json_array();
    if (!read_parts(json_object_get(message, "content"), parts, error)) {
        json_decref(parts);
        return false;
    }
    json_t *content = takes_parts ? json_incref(parts) : join_parts(parts);
    json_decref(parts);

    json_t *added = json_pack("{s:O, s:o}", "role", role, "content", content);
    for (size_t i = 0; i < COUNT_OF(passed_on); i++) {
        json_t *value = json_object_get(message, passed_on[i].from);
        if (json_is_string(value))
            json_object_set(added, passed_on[i].to, value);
    }
    json_array_append_new(conversation, added);
    return true;
}

static bool read_conversation(const json_t *messages, bool takes_parts, json_t *conversation,
                              struct error *error)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!add_message(conversation, json_array_get(messages, i), takes_parts, error)) {
            error_prefix(error, "`messages[%zu]`", i);
            return false;
        }
    }
    return true;
}

static bool render(const struct chat_template *template, json_t *variables, struct buffer *prompt,
                   struct error *error)
{
    if (chat_template_render(template, variables, prompt, error))
        return true;
    error->kind = ERROR_INVALID;
    error_prefix(error, "`messages` cannot be rendered");
    return false;
}

bool messages_render(const struct chat_template *template, const struct fields *fields,
                     struct buffer *prompt, struct error *error)
{
    if (json_array_size(fields->messages) == 0)
        return field_fail(error, ERROR_MALFORMED, "messages",
                          "must be a list of at least one message");

    json_t *conversation = json_array();
    json_t *variables = json_pack("{s:o, s:b}", "messages", conversation, "add_generation_prompt",
                                  fields->add_generation_prompt);
    const bool takes_parts = chat_template_takes_parts(template);
    const bool ok = read_conversation(fields->messages, takes_parts, conversation, error) &&
                    render(template, variables, prompt, error);
    json_decref(variables);

    if (!ok)
        error_name_field(error, "messages");
    return ok;
}
