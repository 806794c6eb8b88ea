/* Tells a file from inline source, and reads the file as an editor may have left it. */
#include "api/template_option.h"

#include "base/file.h"

/* Jinja would print blank lines before the first tag and after the last statement, in every prompt.
 * Nobody means that, and nobody sees them in an editor. Those beside text or a value may be meant.
 */
static struct str drop_outer_blank_lines(struct str source)
{
    size_t start = strspn(source.data, " \t\r\n");
    size_t end = source.size;
    while (end > start && strchr(" \t\r\n", source.data[end - 1]))
        end--;

    const struct str inner = str_slice(source, start, end);
    const bool opens_with_tag =
        inner.size > 1 && inner.data[0] == '{' && strchr("%#{", inner.data[1]);
    const bool closes_with_tag = str_ends_with(inner, STR("%}")) || str_ends_with(inner, STR("#}"));
    return str_slice(source, opens_with_tag ? start : 0, closes_with_tag ? end : source.size);
}

struct chat_template *template_option_load(const char *option,
                                           const struct chat_template *model_template,
                                           struct error *error)
{
    struct chat_template *template = NULL;
    struct buffer text = {0};
    if (strpbrk(option, "{\n") && !file_exists(option)) {
        template = chat_template_derive(model_template, str_from(option), error);
    } else if (file_read_text(option, &text, error)) {
        template =
            chat_template_derive(model_template, drop_outer_blank_lines(buffer_str(&text)), error);
        if (!template)
            error_prefix(error, "%s", option);
    }
    buffer_free(&text);

    if (!template)
        error_prefix(error, "--chat-template");
    return template;
}
