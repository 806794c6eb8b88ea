/* Reads a Metaspace component, and swaps spaces and markers. */
#include "text/tokenizer/metaspace.h"

struct metaspace metaspace_read(struct component component)
{
    static const char *const schemes[] = {"always", "first", "never", NULL};
    struct metaspace metaspace = {.marker = component_character(component, "replacement")};
    if (component_has(component, "prepend_scheme"))
        metaspace.scheme = component_choice(component, "prepend_scheme", schemes);
    if (!component_flag(component, "add_prefix_space", true)) /* in older files */
        metaspace.scheme = PREPEND_NEVER;
    return metaspace;
}

void metaspace_replace(struct str text, struct str old, struct str new, struct buffer *output)
{
    for (size_t offset; (offset = str_find(text, old)) != STR_NOT_FOUND;) {
        buffer_append(output, str_slice(text, 0, offset));
        buffer_append(output, new);
        text = str_slice(text, offset + old.size, text.size);
    }
    buffer_append(output, text);
}
