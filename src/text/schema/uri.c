/* Resolves relative URIs, and decodes their fragments. */
#include "text/schema/uri.h"

/* The size of "https:", or 0. */
static size_t measure_scheme(const char *uri)
{
    const size_t size = strcspn(uri, ":/?#");
    return uri[size] == ':' ? size + 1 : 0;
}

/* The size of "https://example.com". */
static size_t measure_origin(const char *uri)
{
    const size_t scheme = measure_scheme(uri);
    if (!str_starts_with(str_from(uri + scheme), STR("//")))
        return scheme;
    return scheme + 2 + strcspn(uri + scheme + 2, "/");
}

/* The size of the first `size` bytes without their last segment. */
static size_t measure_folder(const char *uri, size_t origin, size_t size)
{
    while (size > origin && uri[size - 1] != '/')
        size--;
    return size;
}

const char *uri_resolve(struct arena *arena, const char *base, const char *reference)
{
    struct str path = {reference, strcspn(reference, "#")};
    if (path.size == 0)
        return base;
    if (measure_scheme(reference))
        return arena_copy(arena, path).data;

    const size_t origin = measure_origin(base);
    if (path.data[0] == '/') {
        const size_t kept = str_starts_with(path, STR("//")) ? measure_scheme(base) : origin;
        return arena_format(arena, "%.*s%.*s", (int)kept, base, STR_ARGS(path));
    }

    size_t folder = measure_folder(base, origin, strlen(base));
    while (str_starts_with(path, STR("./")) || str_starts_with(path, STR("../"))) {
        const bool goes_up = path.data[1] == '.';
        if (goes_up && folder > origin)
            folder = measure_folder(base, origin, folder - 1);
        path = str_slice(path, goes_up ? 3 : 2, path.size);
    }
    const char *slash = origin > 0 && folder == origin ? "/" : "";
    return arena_format(arena, "%.*s%s%.*s", (int)folder, base, slash, STR_ARGS(path));
}

struct str uri_fragment(struct arena *arena, const char *reference)
{
    const char *mark = strchr(reference, '#');
    struct buffer decoded = {0};
    buffer_append_unescaped(&decoded, mark ? str_from(mark + 1) : STR(""));
    const struct str fragment = arena_copy(arena, buffer_str(&decoded));
    buffer_free(&decoded);
    return fragment;
}

const char *uri_next_step(const char *pointer, struct buffer *step)
{
    buffer_truncate(step, 0);
    for (pointer++; *pointer && *pointer != '/'; pointer++) {
        if (pointer[0] == '~' && (pointer[1] == '0' || pointer[1] == '1'))
            buffer_append_byte(step, *++pointer == '0' ? '~' : '/');
        else
            buffer_append_byte(step, *pointer);
    }
    return pointer;
}
