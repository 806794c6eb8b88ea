/* Finds a model's chat templates and special tokens among the files that may hold them. */
#include "text/template/sources.h"

#include "base/file.h"
#include "text/tokenizer/default_tokens.h"
#include "text/tokenizer/settings.h"

static const struct {
    const char *name; /* in a list of templates */
    const char *file;
} roles[TEMPLATE_ROLE_COUNT] = {
    [TEMPLATE_DEFAULT] = {"default", "chat_template.jinja"},
    [TEMPLATE_TOOL_USE] = {"tool_use", "additional_chat_templates/tool_use.jinja"},
};

/* A JSON file of the folder. One that is not there has no `json`. */
struct settings {
    const char *path;
    json_t *json;
};

static bool read_settings(struct settings *settings, struct error *error)
{
    return !file_may_exist(settings->path) ||
           (settings->json = file_read_json(settings->path, error));
}

static bool has_template(const struct chat_sources *sources)
{
    return sources->templates[TEMPLATE_DEFAULT].path || sources->templates[TEMPLATE_TOOL_USE].path;
}

static bool read_jinja_files(struct chat_sources *sources, const char *folder, struct error *error)
{
    bool ok = true;
    for (int role = 0; ok && role < TEMPLATE_ROLE_COUNT; role++) {
        const char *path = arena_format(&sources->arena, "%s/%s", folder, roles[role].file);
        if (!file_may_exist(path))
            continue;

        struct buffer text = {0};
        ok = file_read_text(path, &text, error);
        sources->templates[role] =
            (struct template_source){path, arena_copy(&sources->arena, buffer_str(&text))};
        buffer_free(&text);
    }
    return ok;
}

static bool take_template(struct chat_sources *sources, const struct settings *settings,
                          const char *name, json_t *template, struct error *error)
{
    if (!name || !json_is_string(template))
        return error_fail(error, ERROR_MALFORMED,
                          "%s: chat_template must be a string, or a list of objects with a name "
                          "and a template",
                          settings->path);

    struct str text = str_from_json(template);
    for (int role = 0; role < TEMPLATE_ROLE_COUNT; role++)
        if (strcmp(name, roles[role].name) == 0)
            sources->templates[role] =
                (struct template_source){settings->path, arena_copy(&sources->arena, text)};
    return true;
}

static bool take_templates(struct chat_sources *sources, const struct settings *settings,
                           struct error *error)
{
    json_t *field = json_object_get(settings->json, "chat_template");
    if (!field || json_is_null(field))
        return true;
    if (!json_is_array(field) && !json_is_object(field))
        return take_template(sources, settings, roles[TEMPLATE_DEFAULT].name, field, error);

    bool ok = true;
    size_t i;
    const char *name;
    json_t *item;
    json_array_foreach (field, i, item) {
        name = json_string_value(json_object_get(item, "name"));
        ok = ok && take_template(sources, settings, name, json_object_get(item, "template"), error);
    }
    json_object_foreach (field, name, item)
        ok = ok && take_template(sources, settings, name, item, error);
    return ok;
}

/* Null takes back an earlier file's token. */
static void take_token(json_t *tokens, const json_t *settings, const char *name)
{
    json_t *text = settings_token(settings, name);
    if (json_is_string(text))
        json_object_set(tokens, name, text);
    else if (json_is_null(json_object_get(settings, name)))
        json_object_del(tokens, name);
}

static void take_tokens(json_t *tokens, json_t *settings)
{
    const char *name;
    json_t *token;
    json_object_foreach (settings, name, token)
        if (str_ends_with(str_from(name), STR("_token")))
            take_token(tokens, settings, name);
    json_t *extra = json_object_get(settings, "extra_special_tokens");
    json_object_foreach (extra, name, token)
        take_token(tokens, extra, name);
}

bool chat_sources_read(struct chat_sources *sources, const char *folder, struct error *error)
{
    struct settings config = {arena_format(&sources->arena, "%s/tokenizer_config.json", folder)};
    struct settings map = {arena_format(&sources->arena, "%s/special_tokens_map.json", folder)};
    struct settings processor = {arena_format(&sources->arena, "%s/chat_template.json", folder)};

    bool ok = read_settings(&config, error) && read_jinja_files(sources, folder, error);

    /* Beside a processor's template, the tokenizer's is often one for text alone. */
    if (ok && !has_template(sources))
        ok = read_settings(&processor, error) && take_templates(sources, &processor, error);
    if (ok && !has_template(sources))
        ok = take_templates(sources, &config, error);

    /* The map counts only beside a configuration of the older kind, and then it wins. */
    if (ok && !json_object_get(config.json, "added_tokens_decoder"))
        ok = read_settings(&map, error);
    sources->special_tokens = json_object();
    take_tokens(sources->special_tokens, config.json);
    take_tokens(sources->special_tokens, map.json);

    sources->config = config.json;
    json_decref(map.json);
    json_decref(processor.json);
    return ok;
}

bool chat_sources_add_default_tokens(struct chat_sources *sources, const char *folder,
                                     struct error *error)
{
    const bool names_class = json_is_string(json_object_get(sources->config, "tokenizer_class"));
    struct settings model = {arena_format(&sources->arena, "%s/config.json", folder)};
    if (!names_class && !read_settings(&model, error))
        return false;

    json_t *defaults = default_tokens_for(names_class ? sources->config : model.json), *token;
    const char *name;
    json_object_foreach (defaults, name, token) {
        if (!json_object_get(sources->config, name) &&
            !json_object_get(sources->special_tokens, name))
            json_object_set(sources->special_tokens, name, token);
    }
    json_decref(defaults);
    json_decref(model.json);
    return true;
}

void chat_sources_free(struct chat_sources *sources)
{
    json_decref(sources->special_tokens);
    json_decref(sources->config);
    arena_free(&sources->arena);
}
