/* Tells a file from inline source, and reads the file as an editor may have left it. */
#include "api/template_option.h"

#include "base/file.h"

/* Jinja would print blank lines before the first tag and after the last statement, in every prompt.
 * Nobody means that, and nobody sees them in an editor. Those beside text or a value may be meant.
 */
static struct str drop_outer_blank_lines(struct str source)
{
    const struct str inner = str_trim(source);
    const size_t start = (size_t)(inner.data - source.data), end = start + inner.size;
    const bool opens_with_tag =
        inner.size > 1 && inner.data[0] == '{' && strchr("%#{", inner.data[1]);
    const bool closes_with_tag = str_ends_with(inner, STR("%}")) || str_ends_with(inner, STR("#}"));
    return str_slice(source, opens_with_tag ? start : 0, closes_with_tag ? end : source.size);
}

/* chat_template.json and tokenizer_config.json hold the source under a key. */
static bool read_json_file(const char *path, struct buffer *source, struct error *error)
{
    json_t *json = file_read_json(path, error);
    const json_t *text = json_object_get(json, "chat_template");
    const bool ok =
        json_is_string(text) ||
        error_fail(error, ERROR_MALFORMED, "%s has no chat_template that is text", path);
    if (ok)
        buffer_append(source, str_from_json(text));
    json_decref(json);
    return ok;
}

static bool read_source(const char *option, struct buffer *source, struct error *error)
{
    if (strpbrk(option, "{\n") && !file_exists(option)) {
        buffer_append(source, str_from(option));
        return true;
    }
    if (str_ends_with(str_from(option), STR(".json")))
        return read_json_file(option, source, error);

    struct buffer text = {0};
    const bool ok = file_read_text(option, &text, error);
    buffer_append(source, drop_outer_blank_lines(buffer_str(&text)));
    buffer_free(&text);
    return ok;
}

struct chat_template *template_option_load(const char *option,
                                           const struct chat_template *model_template,
                                           struct error *error)
{
    struct chat_template *template = NULL;
    struct buffer source = {0};
    if (read_source(option, &source, error))
        template = chat_template_derive(model_template, buffer_str(&source), error);

    /* An empty file, or a variable that the shell did not expand. */
    if (template && str_find(buffer_str(&source), STR("messages")) == STR_NOT_FOUND) {
        error_set(error, ERROR_INVALID, "the template never reads `messages`");
        chat_template_free(template);
        template = NULL;
    }
    buffer_free(&source);

    if (!template)
        error_prefix(error, "--chat-template");
    return template;
}
