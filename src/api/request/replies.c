/* Settles the formats of a reply. */
#include "api/request/replies.h"

#include "api/errors.h"

#define NO_PARSER "none"

/* vLLM's configuration files leave a name empty for its default. */
static const char *given(const char *name)
{
    return name && *name ? name : NULL;
}

bool replies_check_names(const struct api_settings *settings, struct error *error)
{
    const char *calls = given(settings->tool_call_parser);
    const char *thought = given(settings->reasoning_parser);
    struct buffer names = {0};
    if (calls && !format_find_calls(calls, STR(""))) {
        format_list_calls(&names);
        error_set(error, ERROR_UNSUPPORTED, "--tool-call-parser: '%.60s' is not one of %s", calls,
                  names.data);
    } else if (thought && strcmp(thought, NO_PARSER) != 0 &&
               !format_find_thought(thought, STR(""))) {
        format_list_thoughts(&names);
        error_set(error, ERROR_UNSUPPORTED,
                  "--reasoning-parser: '%.60s' is not one of %s, " NO_PARSER, thought, names.data);
    }
    buffer_free(&names);
    return !error->kind;
}

void replies_find_formats(struct reply_style *style, const struct api_settings *settings,
                          struct str template)
{
    style->thought_format = format_find_thought(given(settings->reasoning_parser), template);
    style->call_format = format_find_calls(given(settings->tool_call_parser), template);
}

bool replies_check_format(const struct reply_style *style, struct error *error)
{
    if (style->call_format || style->calls == CALLS_NONE)
        return true;

    struct buffer names = {0};
    format_list_calls(&names);
    error_set(error, ERROR_UNSUPPORTED,
              "cannot be called, since the chat template has no format of calls that is known "
              "here. Serve with a --chat-template that has one, or name the model's with "
              "--tool-call-parser: %s.",
              names.data);
    errors_blame(error, "tools");
    buffer_free(&names);
    return false;
}

static bool holds(struct str text, const char *marker)
{
    return str_find(text, str_from(marker)) != STR_NOT_FOUND;
}

static enum thought_state find_state(const struct thought_format *format, struct str prompt,
                                     struct str continued)
{
    const struct str solid = str_trim_end(prompt);
    if (str_ends_with(solid, str_from(format->opening)))
        return THOUGHT_OPEN;
    if (str_ends_with(solid, str_from(format->closing)))
        return solid.size == prompt.size ? THOUGHT_JUST_CLOSED : THOUGHT_NONE;
    if (continued.size == 0)
        return THOUGHT_POSSIBLE;
    const bool is_open = holds(continued, format->opening) && !holds(continued, format->closing);
    return is_open ? THOUGHT_OPEN : THOUGHT_NONE;
}

void replies_find_thought(struct reply_style *style, struct str prompt, struct str continued)
{
    if (style->thought_format)
        style->thought = find_state(style->thought_format, prompt, continued);
}

static void add_marker(const struct tokenizer *tokenizer, const char *marker, int_array *ids)
{
    const int32_t id = tokenizer_find(tokenizer, str_from(marker));
    if (id >= 0)
        array_push(ids, id);
}

void replies_list_markers(const struct reply_style *style, const struct tokenizer *tokenizer,
                          int_array *ids)
{
    if (style->thought == THOUGHT_POSSIBLE || style->thought == THOUGHT_OPEN) {
        add_marker(tokenizer, style->thought_format->opening, ids);
        add_marker(tokenizer, style->thought_format->closing, ids);
    }
    for (int i = 0; style->calls != CALLS_NONE && format_marker(style->call_format, i); i++)
        add_marker(tokenizer, format_marker(style->call_format, i), ids);
}
