/* Brings OpenAI's messages into the shape that a chat template expects, and renders them. */
#include "api/request/messages.h"

#include "api/errors.h"
#include "api/media/part.h"
#include "api/request/replies.h"
#include "api/request/tools.h"

enum {
    MAX_ROLE_SIZE = 256 /* every choice may repeat it */
};

/* The members that reach the template besides role, content and calls. Templates know the model's
 * earlier reasoning under either name. */
static const struct {
    const char *from, *to;
} passed_on[] = {
    {"name", "name"},
    {"reasoning_content", "reasoning"},
    {"reasoning_content", "reasoning_content"},
    {"reasoning", "reasoning"},
    {"reasoning", "reasoning_content"},
};

/* How content goes to a template. */
struct form {
    bool takes_parts;
    const struct api *api; /* NULL unless the request's media have been read */
};

/* A template without parts gets the tokens that another would have printed. */
static json_t *stand_in(struct form form, enum media_kind kind)
{
    if (form.takes_parts)
        return json_pack("{s:s}", "type", media_kind_name(kind));
    const struct markers *markers = &engine_senses(form.api->engine)->markers[kind];
    const int32_t ids[] = {markers->opening, markers->placeholder, markers->closing};
    struct buffer text = {0};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        buffer_append(&text, tokenizer_spelling(form.api->tokenizer, ids[i]));
    json_t *part = json_pack("{s:s%}", "text", buffer_str(&text).data, text.size);
    buffer_free(&text);
    return part;
}

static bool add_part(json_t *parts, json_t *part, struct form form, struct error *error)
{
    struct media_part media;
    if (form.api && media_part_read(part, &media)) {
        json_array_append_new(parts, stand_in(form, media.kind));
        return true;
    }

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

static bool read_parts(json_t *content, json_t *parts, struct form form, struct error *error)
{
    if (!json_is_array(content))
        return !content || json_is_null(content) || add_part(parts, content, form, error);

    for (size_t i = 0; i < json_array_size(content); i++) {
        if (!add_part(parts, json_array_get(content, i), form, error))
            return false;
    }
    return true;
}

static void append_parts(const json_t *parts, struct buffer *text)
{
    for (size_t i = 0; i < json_array_size(parts); i++) {
        if (i > 0)
            buffer_append_byte(text, '\n');
        buffer_append(text, str_from_json(json_object_get(json_array_get(parts, i), "text")));
    }
}

/* The content has been checked. Only its texts count. */
static void append_content(json_t *content, struct buffer *text)
{
    json_t *parts = json_array();
    for (size_t i = 0; i < MAX_OF(json_array_size(content), 1); i++)
        add_part(parts, json_is_array(content) ? json_array_get(content, i) : content,
                 (struct form){0}, &(struct error){0});
    append_parts(parts, text);
    json_decref(parts);
}

static json_t *join_parts(const json_t *parts)
{
    struct buffer text = {0};
    append_parts(parts, &text);
    json_t *joined = json_stringn_nocheck(buffer_str(&text).data, text.size);
    buffer_free(&text);
    return joined;
}

/* Templates that take parts still print a tool's result as it is, and the empty content of calls.
 */
static bool needs_string(const json_t *message, const json_t *parts)
{
    const bool is_result = str_equal(str_from_json(json_object_get(message, "role")), STR("tool"));
    bool needs = is_result || json_array_size(json_object_get(message, "tool_calls")) > 0;
    for (size_t i = 0; needs && i < json_array_size(parts); i++) {
        const json_t *text = json_object_get(json_array_get(parts, i), "text");
        needs = text && (is_result || json_string_length(text) == 0);
    }
    return needs;
}

static bool add_message(json_t *conversation, const json_t *message, struct form form,
                        struct error *error)
{
    json_t *role = json_object_get(message, "role");
    if (!json_is_string(role))
        return error_fail(error, ERROR_MALFORMED, "expected an object whose role is a string");
    if (json_string_length(role) > MAX_ROLE_SIZE)
        return error_fail(error, ERROR_INVALID, "a role may have at most %d bytes", MAX_ROLE_SIZE);
    if (json_object_size(json_object_get(message, "function_call")) > 0)
        return error_fail(error, ERROR_UNSUPPORTED, "function_call is not supported");

    json_t *parts = json_array();
    if (!read_parts(json_object_get(message, "content"), parts, form, error)) {
        json_decref(parts);
        return false;
    }
    const bool keeps_parts = form.takes_parts && !needs_string(message, parts);
    json_t *content = keeps_parts ? json_incref(parts) : join_parts(parts);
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

static bool read_conversation(const json_t *messages, struct form form, struct call_history history,
                              json_t *conversation, struct error *error)
{
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!add_message(conversation, message, form, error) ||
            !tools_pass_on(&history, message, json_array_get(conversation, i), error)) {
            error_prefix(error, "`messages[%zu]`", i);
            return false;
        }
    }
    return true;
}

static bool has_role(const json_t *message, struct str role)
{
    return str_equal(str_from_json(json_object_get(message, "role")), role);
}

/* OpenAI's newer name for the system is unknown to most templates. As in vLLM, a conversation that
 * uses it then gets one system message, in first place. */
static void rename_developer(const struct chat_template *template, json_t *conversation,
                             bool takes_parts)
{
    size_t i;
    json_t *message;
    bool used = false;
    json_array_foreach (conversation, i, message)
        used |= has_role(message, STR("developer"));
    if (!used || chat_template_quotes(template, STR("developer")))
        return;

    json_t *others = json_array();
    struct buffer text = {0};
    json_array_foreach (conversation, i, message) {
        json_t *content = json_object_get(message, "content");
        if (!has_role(message, STR("developer")) && !has_role(message, STR("system"))) {
            json_array_append(others, message);
        } else if (json_string_length(content) + json_array_size(content) > 0) {
            buffer_append(&text, text.size > 0 ? STR("\n\n") : STR(""));
            append_content(content, &text);
        }
    }

    json_t *system =
        json_pack("{s:s, s:s%}", "role", "system", "content", buffer_str(&text).data, text.size);
    json_array_clear(conversation);
    add_message(conversation, system, (struct form){takes_parts}, &(struct error){0});
    json_array_extend(conversation, others);
    json_decref(system);
    json_decref(others);
    buffer_free(&text);
}

/* These would replace what has been checked. vLLM refuses the last two too. */
static bool check_kwargs(const json_t *kwargs, struct error *error)
{
    static const char *const reserved[] = {"messages", "tools", "chat_template", "tokenize"};
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (json_object_get(kwargs, reserved[i]))
            return field_fail(error, ERROR_INVALID, "chat_template_kwargs", "may not set `%s`",
                              reserved[i]);
    }
    return true;
}

/* The request's own fields win over its kwargs, and those over the server's. */
static json_t *make_variables(const struct api *api, const struct fields *fields)
{
    json_t *variables = json_object();
    json_object_update(variables, api->settings.default_template_kwargs);
    if (fields->reasoning_effort) {
        const bool thinks = !str_equal(str_from_json(fields->reasoning_effort), STR("none"));
        json_object_set_new(variables, "enable_thinking", json_boolean(thinks));
    }

    const char *name;
    json_t *value;
    json_object_foreach (fields->chat_template_kwargs, name, value) {
        if (!json_is_null(value))
            json_object_set(variables, name, value);
    }

    if (fields->reasoning_effort)
        json_object_set(variables, "reasoning_effort", fields->reasoning_effort);
    if (tools_to_show(api, fields))
        json_object_set(variables, "tools", tools_to_show(api, fields));
    if (fields->documents)
        json_object_set(variables, "documents", fields->documents);
    json_object_set_new(variables, "add_generation_prompt",
                        json_boolean(fields->add_generation_prompt));
    return variables;
}

static json_t *of_last_message(const struct fields *fields, const char *key)
{
    const json_t *messages = fields->messages;
    return json_object_get(json_array_get(messages, json_array_size(messages) - 1), key);
}

struct rendering {
    const struct api *api;
    const struct fields *fields;
    const struct chat_template *template;
    struct str source;
    json_t *variables;
    struct buffer *prompt;
    struct reply_style *style;
};

static bool mentions(const struct rendering *rendering, struct str word)
{
    return str_find(rendering->source, word) != STR_NOT_FOUND;
}

static bool render_messages(const struct rendering *rendering, struct error *error)
{
    const struct api *api = rendering->api;
    const struct fields *fields = rendering->fields;
    const struct chat_template *template = rendering->template;
    const char *format = fields->content_format ? json_string_value(fields->content_format)
                                                : api->settings.content_format;
    const bool takes_parts = strcmp(format, "auto") == 0 ? chat_template_takes_parts(template)
                                                         : strcmp(format, "openai") == 0;
    json_t *conversation = json_array();
    json_object_set_new(rendering->variables, "messages", conversation);

    const struct form form = {takes_parts, fields->media ? api : NULL};
    const struct call_history history = {&api->settings.limits, rendering->style->call_format,
                                         .is_rendered = mentions(rendering, STR("tool_calls"))};
    bool ok = read_conversation(fields->messages, form, history, conversation, error);
    if (ok) {
        rename_developer(template, conversation, takes_parts);
        ok = fields->continue_final_message
                 ? chat_template_continue(template, rendering->variables, rendering->prompt, error)
                 : chat_template_render(template, rendering->variables, rendering->prompt, error);
        if (!ok) {
            error->kind = ERROR_INVALID;
            error_prefix(error, "`messages` cannot be rendered");
        }
    }
    if (!ok)
        error_name_field(error, "messages");
    return ok;
}

/* Some templates, such as DeepSeek's, leave it to the system message to describe the tools. */
static bool check_tools(const struct rendering *rendering, struct error *error)
{
    if (rendering->style->calls == CALLS_NONE)
        return true;
    if (mentions(rendering, STR("tools")))
        return tools_check_shown(rendering->style, buffer_str(rendering->prompt), error);

    const json_t *first = json_array_get(json_object_get(rendering->variables, "messages"), 0);
    struct buffer system = {0};
    if (has_role(first, STR("system")))
        append_content(json_object_get(first, "content"), &system);
    const bool ok = tools_check_shown(rendering->style, buffer_str(&system), error);
    buffer_free(&system);
    return ok;
}

static bool render(struct rendering *rendering, struct error *error)
{
    const struct fields *fields = rendering->fields;
    rendering->variables = make_variables(rendering->api, fields);
    rendering->source = chat_template_source(rendering->template, rendering->variables);
    replies_find_formats(rendering->style, &rendering->api->settings, rendering->source);
    const bool ok =
        tools_read(rendering->style, rendering->api, fields, error) &&
        (fields->endpoint != ENDPOINT_CHAT || replies_check_format(rendering->style, error)) &&
        render_messages(rendering, error) && check_tools(rendering, error);
    json_decref(rendering->variables);

    struct buffer continued = {0};
    if (ok && fields->continue_final_message)
        append_content(of_last_message(fields, "content"), &continued);
    replies_find_thought(rendering->style, buffer_str(rendering->prompt), buffer_str(&continued));
    buffer_free(&continued);
    return ok;
}

static struct chat_template *compile_own_template(const struct api *api, const json_t *source,
                                                  struct error *error)
{
    struct chat_template *template = NULL;
    if (!api->settings.trust_request_template)
        error_set(error, ERROR_INVALID, "the server runs without --trust-request-chat-template");
    else if (str_find(str_from_json(source), STR("{")) == STR_NOT_FOUND)
        error_set(error, ERROR_INVALID, "it must be Jinja source, not a template's name or path");
    else
        template = chat_template_derive(api->template, str_from_json(source), error);

    if (!template) {
        error->kind = ERROR_INVALID;
        error_prefix(error, "cannot be used");
        errors_blame(error, "chat_template");
    }
    return template;
}

bool messages_render(const struct api *api, const struct fields *fields, struct buffer *prompt,
                     struct reply_style *style, struct error *error)
{
    if (json_array_size(fields->messages) == 0)
        return field_fail(error, ERROR_MALFORMED, "messages",
                          "must be a list of at least one message");
    if (!check_kwargs(fields->chat_template_kwargs, error))
        return false;

    struct rendering rendering = {api, fields, api->template, .prompt = prompt, .style = style};
    if (!fields->chat_template)
        return render(&rendering, error);

    struct chat_template *own = compile_own_template(api, fields->chat_template, error);
    rendering.template = own;
    const bool ok = own && render(&rendering, error);
    chat_template_free(own);
    return ok;
}

struct str messages_answer_role(const struct api *api, const struct fields *fields)
{
    return fields->add_generation_prompt ? str_from(api->settings.response_role)
                                         : str_from_json(of_last_message(fields, "role"));
}

void messages_echo(const struct api *api, const struct fields *fields, struct buffer *text)
{
    if (str_equal(str_from_json(of_last_message(fields, "role")),
                  messages_answer_role(api, fields)))
        append_content(of_last_message(fields, "content"), text);
}
