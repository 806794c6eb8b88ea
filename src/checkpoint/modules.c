/* Reads the list of modules, and checks that their folders lie within the model's. */
#include "checkpoint/modules.h"

#include "base/file.h"
#include "base/json_size.h"

static bool read_module(struct module *module, const json_t *entry, struct arena *arena,
                        struct error *error)
{
    const char *type = json_string_value(json_object_get(entry, "type"));
    const char *folder = json_string_value(json_object_get(entry, "path"));
    if (!type || !folder)
        return error_fail(error, ERROR_MALFORMED, "each module needs a type and a path");
    if (strchr(folder, '/') || folder[0] == '.')
        return error_fail(error, ERROR_UNSUPPORTED, "the path '%.200s' is not a plain name",
                          folder);

    /* The classes have moved between packages, and kept their names. */
    if (str_starts_with(str_from(type), STR("sentence_transformers.")))
        type = strrchr(type, '.') + 1;
    *module = (struct module){arena_format(arena, "%s", type), arena_format(arena, "%s", folder)};
    return true;
}

static bool read_list(struct modules *modules, struct str text, struct arena *arena,
                      struct error *error)
{
    if (!json_size_fits(text, error))
        return false;
    json_error_t why;
    json_t *list = json_loadb(text.data, text.size, 0, &why);
    if (!list)
        return error_fail(error, ERROR_MALFORMED, "not valid JSON at line %d: %s", why.line,
                          why.text);

    const size_t count = json_array_size(list);
    bool ok = (count >= 1 && count <= MAX_MODULES) ||
              error_fail(error, ERROR_MALFORMED, "must be a list of 1 to %d modules", MAX_MODULES);
    for (size_t i = 0; ok && i < count; i++)
        ok = read_module(&modules->items[i], json_array_get(list, i), arena, error);
    modules->count = ok ? (int)count : 0;
    json_decref(list);
    return ok;
}

bool modules_read(struct modules *modules, const char *path, struct arena *arena,
                  struct error *error)
{
    modules->count = 0;
    if (!file_may_exist(path))
        return true;
    struct buffer text = {0};
    bool ok = file_read_text(path, &text, error);
    if (ok && !read_list(modules, buffer_str(&text), arena, error)) {
        error_prefix(error, "%s", path);
        ok = false;
    }
    buffer_free(&text);
    return ok;
}

bool modules_find_transformer(const char *folder, struct buffer *found, struct error *error)
{
    struct arena arena = {0};
    struct modules modules;
    const bool ok =
        modules_read(&modules, arena_format(&arena, "%s/" MODULES_FILE, folder), &arena, error);
    buffer_append(found, str_from(folder));
    if (modules.count > 0 && strcmp(modules.items[0].type, "Transformer") == 0 &&
        *modules.items[0].folder)
        buffer_format(found, "/%s", modules.items[0].folder);
    arena_free(&arena);
    return ok;
}
