/* The tables of formats, and how a chat template gives its own away. */
#include "text/reply/format.h"

#include <inttypes.h>

#include "base/memory.h"

#define STEPS(...) ((const struct step[]){__VA_ARGS__, {STEP_END}})

static const struct step nothing[] = {{STEP_END}};

static const struct call_format qwen3_coder = {
    .names = "qwen3_coder|qwen3_xml",
    .signs = {"<tool_call>", "<function="},
    .opening = nothing,
    .call = STEPS({STEP_MARKER, "<tool_call>"}, {STEP_SPACE, "\n"},
                  {STEP_TEXT, "<function=", .may_open = true}, {STEP_NAME}, {STEP_TEXT, ">"},
                  {STEP_SPACE, "\n"}, {STEP_PARAMETERS}, {STEP_TEXT, "</function>"},
                  {STEP_SPACE, "\n"}, {STEP_MARKER, "</tool_call>"}),
    .separator = "\n",
    .closing = nothing,
};

static const struct call_format hermes = {
    .names = "hermes",
    .signs = {"<tool_call>", "\"arguments\":"},
    .opening = nothing,
    .call = STEPS({STEP_MARKER, "<tool_call>"}, {STEP_SPACE, "\n"}, {STEP_OBJECT, "arguments"},
                  {STEP_SPACE, "\n"}, {STEP_MARKER, "</tool_call>"}),
    .separator = "\n",
    .closing = nothing,
};

static const struct call_format llama3 = {
    .names = "llama3_json|llama4_json",
    .signs = {"ipython", "\"parameters\":"},
    .opening = STEPS({STEP_MARKER, "<|python_tag|>", .optional = 1}),
    .call = STEPS({STEP_OBJECT, "parameters"}),
    .separator = "; ",
    .closing = nothing,
    .is_single = true,
};

static const struct call_format mistral_list;

static const struct call_format mistral = {
    .names = "mistral",
    .signs = {"[TOOL_CALLS]", "[ARGS]"},
    .opening = nothing,
    .call =
        STEPS({STEP_MARKER, "[TOOL_CALLS]"}, {STEP_NAME}, {STEP_MARKER, "[CALL_ID]", .optional = 2},
              {STEP_ID}, {STEP_MARKER, "[ARGS]"}, {STEP_ARGUMENTS}),
    .separator = "",
    .closing = nothing,
    .has_short_ids = true,
    .sibling = &mistral_list,
};

static const struct call_format mistral_list = {
    .names = "mistral",
    .signs = {"[TOOL_CALLS]"},
    .opening = STEPS({STEP_MARKER, "[TOOL_CALLS]"}, {STEP_SPACE, " "}, {STEP_TEXT, "["}),
    .call = STEPS({STEP_OBJECT, "arguments"}),
    .separator = ", ",
    .closing = STEPS({STEP_TEXT, "]"}),
    .has_short_ids = true,
    .sibling = &mistral,
};

static const struct call_format deepseek_v3 = {
    .names = "deepseek_v3",
    .signs = {"<｜tool▁calls▁begin｜>", "```json"},
    .opening = STEPS({STEP_MARKER, "<｜tool▁calls▁begin｜>"}),
    .call = STEPS({STEP_MARKER, "<｜tool▁call▁begin｜>"}, {STEP_TEXT, "function"},
                  {STEP_MARKER, "<｜tool▁sep｜>"}, {STEP_NAME}, {STEP_TEXT, "\n```json"},
                  {STEP_SPACE, "\n"}, {STEP_ARGUMENTS}, {STEP_TEXT, "\n```"},
                  {STEP_MARKER, "<｜tool▁call▁end｜>"}),
    .separator = "\n",
    .closing = STEPS({STEP_MARKER, "<｜tool▁calls▁end｜>"}),
};

static const struct call_format deepseek_v31 = {
    .names = "deepseek_v31",
    .signs = {"<｜tool▁calls▁begin｜>"},
    .opening = STEPS({STEP_MARKER, "<｜tool▁calls▁begin｜>"}),
    .call =
        STEPS({STEP_MARKER, "<｜tool▁call▁begin｜>"}, {STEP_NAME}, {STEP_MARKER, "<｜tool▁sep｜>"},
              {STEP_ARGUMENTS}, {STEP_MARKER, "<｜tool▁call▁end｜>"}),
    .separator = "",
    .closing = STEPS({STEP_MARKER, "<｜tool▁calls▁end｜>"}),
};

/* A template has the first of these whose signs it holds. */
static const struct call_format *const call_formats[] = {
    &qwen3_coder, &hermes, &llama3, &mistral, &mistral_list, &deepseek_v3, &deepseek_v31,
};

static const struct thought_format thought_formats[] = {
    {"deepseek_r1|deepseek_v3|glm45|qwen3", "<think>", "</think>"},
    {"mistral", "[THINK]", "[/THINK]"},
};

static bool holds(struct str template, const char *sign)
{
    return !sign || str_find(template, str_from(sign)) != STR_NOT_FOUND;
}

const struct call_format *format_find_calls(const char *name, struct str template)
{
    /* Templates write their quotes with backslashes and without. */
    struct buffer plain = {0};
    for (size_t i = 0; i < template.size; i++) {
        if (template.data[i] != '\\')
            buffer_append_byte(&plain, template.data[i]);
    }

    const struct call_format *named = NULL, *found = NULL;
    for (size_t i = 0; i < COUNT_OF(call_formats) && !found; i++) {
        const struct call_format *format = call_formats[i];
        if (name && !str_is_among(str_from(name), str_from(format->names)))
            continue;
        named = name ? format : NULL;
        if (holds(buffer_str(&plain), format->signs[0]) &&
            holds(buffer_str(&plain), format->signs[1]))
            found = format;
    }
    buffer_free(&plain);
    return found ? found : named;
}

const struct thought_format *format_find_thought(const char *name, struct str template)
{
    for (size_t i = 0; i < COUNT_OF(thought_formats); i++) {
        const struct thought_format *format = &thought_formats[i];
        if (name ? str_is_among(str_from(name), str_from(format->names))
                 : holds(template, format->opening) || holds(template, format->closing))
            return format;
    }
    return NULL;
}

static void list_names(const char *choices, struct buffer *names)
{
    for (struct str rest = str_from(choices); rest.size > 0;) {
        buffer_append(names, names->size > 0 ? STR(", ") : STR(""));
        buffer_append(names, str_next_choice(&rest));
    }
}

void format_list_calls(struct buffer *names)
{
    for (size_t i = 0; i < COUNT_OF(call_formats); i++) {
        if (i == 0 || call_formats[i]->sibling != call_formats[i - 1])
            list_names(call_formats[i]->names, names);
    }
}

void format_list_thoughts(struct buffer *names)
{
    for (size_t i = 0; i < COUNT_OF(thought_formats); i++)
        list_names(thought_formats[i].names, names);
}

const struct step *format_first_step(const struct call_format *format)
{
    return format->opening->kind == STEP_END ? format->call : format->opening;
}

const char *format_marker(const struct call_format *format, int index)
{
    const struct step *const parts[] = {format->opening, format->call, format->closing,
                                        format->sibling ? format->sibling->call : nothing};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        for (const struct step *step = parts[i]; step->kind != STEP_END; step++) {
            if (step->kind == STEP_MARKER && index-- == 0)
                return step->text;
        }
    }
    return NULL;
}

bool format_is_name_byte(char byte)
{
    return (uint8_t)byte >= ' ' && !strchr("<>[]{}\"\\", byte);
}

void format_write_id(const struct call_format *format, uint64_t bits, struct buffer *id)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const size_t base = sizeof digits - 1;
    if (!format->has_short_ids) {
        buffer_format(id, "chatcmpl-tool-%016" PRIx64, bits);
        return;
    }
    for (int i = 0; i < SHORT_ID_SIZE; i++, bits /= base)
        buffer_append_byte(id, digits[bits % base]);
}
