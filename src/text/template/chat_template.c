/* What transformers' apply_chat_template does around Jinja: it chooses the template, tidies the
 * messages and adds the special tokens. */
#include "text/template/chat_template.h"

#include "base/log.h"
#include "base/memory.h"
#include "text/template/characters.h"
#include "text/template/jinja.h"
#include "text/template/sources.h"

struct chat_template {
    struct chat_sources sources;
    struct jinja_template *compiled[TEMPLATE_ROLE_COUNT];
    struct error failures[TEMPLATE_ROLE_COUNT]; /* why a template did not compile */
    bool takes_parts;
    struct jinja_limits limits;
};

/* A model can complete text without its template, so a bad one does not stop it from loading. */
static void compile(struct chat_template *template, enum template_role role)
{
    const struct template_source *source = &template->sources.templates[role];
    struct error *failure = &template->failures[role];
    template->compiled[role] = jinja_compile(source->text, failure);
    if (template->compiled[role]) {
        template->takes_parts |= jinja_loops_over(template->compiled[role], STR("content"));
        return;
    }
    error_prefix(failure, "the model's chat template cannot be used");
    log_warning("%s: %s", source->path, failure->message);
}

static struct chat_template *read_folder(const char *folder, struct jinja_limits limits,
                                         struct error *error)
{
    struct chat_template *template = memory_alloc(1, sizeof *template);
    template->limits = limits;
    if (chat_sources_read(&template->sources, folder, error))
        return template;
    chat_template_free(template);
    return NULL;
}

static struct chat_template *finish(struct chat_template *template, const char *folder,
                                    struct error *error)
{
    if (!chat_sources_add_default_tokens(&template->sources, folder, error)) {
        chat_template_free(template);
        return NULL;
    }
    for (int role = 0; role < TEMPLATE_ROLE_COUNT; role++)
        if (template->sources.templates[role].path)
            compile(template, role);
    return template;
}

struct chat_template *chat_template_load(const char *folder, struct error *error)
{
    struct chat_template *template = read_folder(folder, jinja_default_limits, error);
    return template ? finish(template, folder, error) : NULL;
}

struct chat_template *chat_template_load_over(const struct chat_template *model_template,
                                              const char *folder, enum template_choice choice,
                                              struct error *error)
{
    struct chat_template *template = read_folder(folder, model_template->limits, error);
    if (!template)
        return NULL;

    struct chat_sources *own = &template->sources;
    const struct chat_sources *model = &model_template->sources;
    if (choice == TEMPLATE_OF_MODEL || !chat_template_exists(template))
        memcpy(own->templates, model->templates, sizeof own->templates);
    if (!own->config || json_object_size(own->special_tokens) == 0)
        json_object_update_missing(own->special_tokens, model->special_tokens);
    return finish(template, folder, error);
}

struct chat_template *chat_template_derive(const struct chat_template *model_template,
                                           struct str source, struct error *error)
{
    struct jinja_template *compiled = jinja_compile(source, error);
    if (!compiled)
        return NULL;

    struct chat_template *template = memory_alloc(1, sizeof *template);
    template->compiled[TEMPLATE_DEFAULT] = compiled;
    template->takes_parts = jinja_loops_over(compiled, STR("content"));
    template->limits = model_template->limits;

    struct chat_sources *sources = &template->sources;
    sources->templates[TEMPLATE_DEFAULT] =
        (struct template_source){"", arena_copy(&sources->arena, source)};
    sources->special_tokens = json_incref(model_template->sources.special_tokens);
    sources->config = json_incref(model_template->sources.config);
    return template;
}

void chat_template_limit_steps(struct chat_template *template, size_t steps)
{
    template->limits.steps = steps;
}

json_t *chat_template_settings(const struct chat_template *template)
{
    json_t *settings = json_object();
    json_object_update(settings, template->sources.config);
    json_object_update(settings, template->sources.special_tokens);
    const struct template_source *source = &template->sources.templates[TEMPLATE_DEFAULT];
    if (source->path)
        json_object_set_new(settings, "chat_template",
                            json_stringn_nocheck(source->text.data, source->text.size));
    return settings;
}

void chat_template_free(struct chat_template *template)
{
    if (!template)
        return;
    for (int role = 0; role < TEMPLATE_ROLE_COUNT; role++)
        jinja_free(template->compiled[role]);
    chat_sources_free(&template->sources);
    free(template);
}

bool chat_template_exists(const struct chat_template *template)
{
    return template->sources.templates[TEMPLATE_DEFAULT].path != NULL;
}

bool chat_template_takes_parts(const struct chat_template *template)
{
    return template->takes_parts;
}

bool chat_template_quotes(const struct chat_template *template, struct str word)
{
    const struct template_source *source = &template->sources.templates[TEMPLATE_DEFAULT];
    bool found = false;
    for (const char *quote = "'\""; source->path && *quote; quote++) {
        struct buffer quoted = {0};
        buffer_format(&quoted, "%c%.*s%c", *quote, STR_ARGS(word), *quote);
        found |= str_find(source->text, buffer_str(&quoted)) != STR_NOT_FOUND;
        buffer_free(&quoted);
    }
    return found;
}

struct str chat_template_special_token(const struct chat_template *template, const char *name)
{
    json_t *token = json_object_get(template->sources.special_tokens, name);
    return token ? str_from_json(token) : STR("");
}

static json_t *get_unless_null(json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* A copy without null fields, and with its reasoning under both names that templates read. */
static json_t *tidy_message(json_t *message)
{
    static const char *const reasoning_names[] = {"reasoning_content", "thinking", "reasoning"};
    json_t *reasoning = NULL;
    for (size_t i = 0; !reasoning && i < COUNT_OF(reasoning_names); i++)
        reasoning = get_unless_null(message, reasoning_names[i]);

    json_t *tidy = json_object();
    if (reasoning)
        json_object_set(tidy, "thinking", reasoning);

    const char *key;
    json_t *value;
    json_object_foreach (message, key, value)
        if (!json_is_null(value))
            json_object_set_nocheck(tidy, key, value);

    if (reasoning)
        json_object_set(tidy, "reasoning_content", reasoning);
    return tidy;
}

static json_t *make_context(const struct chat_template *template, json_t *variables)
{
    json_t *context = json_pack("{snsnsb}", "tools", "documents", "add_generation_prompt", false);
    json_object_update(context, template->sources.special_tokens);
    json_object_update(context, variables);

    json_t *messages = json_array();
    size_t i;
    json_t *message;
    json_array_foreach (json_object_get(variables, "messages"), i, message)
        json_array_append_new(messages, tidy_message(message));
    json_object_set_new(context, "messages", messages);
    return context;
}

static bool is_conversation(json_t *messages)
{
    size_t i;
    json_t *message;
    json_array_foreach (messages, i, message)
        if (!json_is_object(message))
            return false;
    return json_array_size(messages) > 0;
}

static enum template_role choose_role(const struct chat_template *template, json_t *variables)
{
    const bool has_own = template->sources.templates[TEMPLATE_TOOL_USE].path != NULL;
    return has_own && get_unless_null(variables, "tools") ? TEMPLATE_TOOL_USE : TEMPLATE_DEFAULT;
}

struct str chat_template_source(const struct chat_template *template, json_t *variables)
{
    const struct template_source *source =
        &template->sources.templates[choose_role(template, variables)];
    return source->path ? source->text : STR("");
}

bool chat_template_render(const struct chat_template *template, json_t *variables,
                          struct buffer *prompt, struct error *error)
{
    const enum template_role role = choose_role(template, variables);
    const struct error *failure = &template->failures[role];
    if (!template->sources.templates[role].path)
        return error_fail(error, ERROR_INVALID,
                          "the model has no default chat template, so it can only complete text; "
                          "see --chat-template");
    if (!template->compiled[role])
        return error_fail(error, failure->kind, "%s", failure->message);
    if (!is_conversation(json_object_get(variables, "messages")))
        return error_fail(error, ERROR_INVALID, "messages must be a list of one or more objects");

    json_t *context = make_context(template, variables);
    bool ok = jinja_render(template->compiled[role], context, &template->limits, prompt, error);
    json_decref(context);
    if (!ok)
        error_prefix(error, "chat template");
    return ok;
}

/* As in transformers, the last text is marked, and the prompt is cut at the mark. The space shows
 * whether the template trims. */
#define CONTINUATION_MARK "CONTINUE_FINAL_MESSAGE_TAG"

/* Marks the last text of a message's copy, and returns what that text was. */
static json_t *mark_end(json_t *message)
{
    json_t *parts = json_object_get(message, "content");
    json_t *holder =
        json_is_array(parts) ? json_array_get(parts, json_array_size(parts) - 1) : message;
    const char *key = holder == message ? "content" : "text";
    json_t *text = json_object_get(holder, key);
    if (!json_is_string(text))
        return NULL;

    json_incref(text);
    json_object_set_new(
        holder, key,
        json_pack("s%+", json_string_value(text), json_string_length(text), CONTINUATION_MARK " "));
    return text;
}

static bool cut_at_mark(struct buffer *rendered, const json_t *text)
{
    const struct str all = buffer_str(rendered);
    size_t end = all.size;
    while (end > 0 && !str_ends_with(str_slice(all, 0, end), STR(CONTINUATION_MARK)))
        end--;

    struct str kept = str_from_json(text);
    kept.size = jinja_skip_space_back(kept, kept.size);
    kept = str_slice(kept, jinja_skip_space(kept, 0), kept.size);
    if (end == 0 || str_find(all, kept) == STR_NOT_FOUND)
        return false;

    const size_t mark = end - strlen(CONTINUATION_MARK);
    buffer_truncate(rendered, all.data[end] == ' ' ? mark : jinja_skip_space_back(all, mark));
    return true;
}

bool chat_template_continue(const struct chat_template *template, json_t *variables,
                            struct buffer *prompt, struct error *error)
{
    json_t *marked = json_deep_copy(variables);
    json_t *messages = json_object_get(marked, "messages");
    json_t *text = mark_end(json_array_get(messages, json_array_size(messages) - 1));

    struct buffer rendered = {0};
    const bool ok =
        (text || error_fail(error, ERROR_INVALID, "the last message has no text to continue")) &&
        chat_template_render(template, marked, &rendered, error) &&
        (cut_at_mark(&rendered, text) ||
         error_fail(
             error, ERROR_INVALID,
             "the chat template drops or changes the last message, so it cannot be continued"));
    if (ok)
        buffer_append(prompt, buffer_str(&rendered));
    buffer_free(&rendered);
    json_decref(text);
    json_decref(marked);
    return ok;
}
