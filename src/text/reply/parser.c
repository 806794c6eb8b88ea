/* Reads a reply's thought and its text, and finds where calls begin. */
#include "text/reply/state.h"

void reply_clear(struct reply *reply)
{
    buffer_truncate(&reply->reasoning, 0);
    buffer_truncate(&reply->content, 0);
    for (size_t i = 0; i < reply->calls.count; i++) {
        buffer_free(&reply->calls.items[i].name);
        buffer_free(&reply->calls.items[i].arguments);
    }
    reply->calls.count = 0;
}

void reply_free(struct reply *reply)
{
    reply_clear(reply);
    buffer_free(&reply->reasoning);
    buffer_free(&reply->content);
    array_free(&reply->calls);
}

struct reply_parser *reply_parser_create(const struct reply_style *style)
{
    static const enum stage first_stages[] = {
        [THOUGHT_NONE] = ANSWER_BEGINS,
        [THOUGHT_POSSIBLE] = BEFORE_THOUGHT,
        [THOUGHT_OPEN] = BEFORE_THOUGHT,
        [THOUGHT_JUST_CLOSED] = AFTER_THOUGHT,
    };
    const struct reply_parser parser = {.style = style, .stage = first_stages[style->thought]};
    return memory_copy(&parser, sizeof parser);
}

void reply_parser_free(struct reply_parser *parser)
{
    if (!parser)
        return;
    buffer_free(&parser->input.text);
    buffer_free(&parser->space);
    buffer_free(&parser->name);
    buffer_free(&parser->kept);
    free(parser);
}

/* Releases the held text to `out`, but for the white space at its end. */
static void give_out(struct reply_parser *parser, struct buffer *out)
{
    const struct str text = input_release(&parser->input);
    const struct str solid = str_trim_end(text);
    if (solid.size > 0) {
        buffer_append(out, buffer_str(&parser->space));
        buffer_append(out, solid);
        buffer_truncate(&parser->space, 0);
    }
    buffer_append(&parser->space, str_slice(text, solid.size, text.size));
}

static void give_content(struct reply_parser *parser)
{
    struct input *input = &parser->input;
    const struct str solid = str_trim(input_held(input));
    if (solid.size > 0 && parser->follows_call && !parser->has_content) {
        buffer_truncate(&parser->space, 0);
        input->held = (size_t)(solid.data - input->text.data);
    }
    parser->has_content |= solid.size > 0;
    parser->follows_call &= solid.size == 0;
    give_out(parser, &parser->reply->content);
}

bool parser_accepts_name(const struct reply_parser *parser)
{
    const struct str name = buffer_str(&parser->name);
    return name.size > 0 &&
           (parser->run.has_marker || json_object_get(parser->style->tools, name.data));
}

static bool is_wanted(const struct reply_parser *parser)
{
    return parser->call_count == 1 || !parser->style->is_single;
}

void parser_begin_call(struct reply_parser *parser)
{
    input_release(&parser->input);
    parser->run.is_settled = parser->run.has_calls = true;
    parser->follows_call = parser->is_cut = true;

    struct reply_call call = {.index = parser->call_count++};
    if (!is_wanted(parser))
        return;
    buffer_append(&call.name, buffer_str(&parser->name));
    array_push(&parser->reply->calls, call);
}

void parser_add_arguments(struct reply_parser *parser, struct str text)
{
    if (text.size == 0 || !is_wanted(parser))
        return;
    if (parser->reply->calls.count == 0)
        array_push(&parser->reply->calls, (struct reply_call){.index = parser->call_count - 1});
    buffer_append(&array_last(&parser->reply->calls).arguments, text);
}

/* Each of the stages' readers is true if it has moved on to another stage. */
static bool enter(struct reply_parser *parser, enum stage stage)
{
    parser->stage = stage;
    return true;
}

/* A model may open a thought that its prompt has opened already. */
static bool read_opening(struct reply_parser *parser)
{
    struct input *input = &parser->input;
    input_skip_space(input);
    const enum outcome opening =
        input_take(input, str_from(parser->style->thought_format->opening));
    if (opening == UNDECIDED)
        return false;
    if (opening == FOUND) {
        input_release(input);
        return enter(parser, THOUGHT_BEGINS);
    }
    input->at = input->held;
    return enter(parser, parser->style->thought == THOUGHT_OPEN ? IN_THOUGHT : ANSWER_BEGINS);
}

static bool drop_line_breaks(struct reply_parser *parser, enum stage next)
{
    const bool has_more = input_skip_line_breaks(&parser->input);
    input_release(&parser->input);
    return has_more && enter(parser, next);
}

static bool read_thought(struct reply_parser *parser)
{
    struct input *input = &parser->input;
    const struct str closing = str_from(parser->style->thought_format->closing);
    while (input_peek(input, closing) == ABSENT)
        input->at++;
    give_out(parser, &parser->reply->reasoning);
    if (input_take(input, closing) != FOUND)
        return false;

    input_release(input);
    buffer_truncate(&parser->space, 0);
    return enter(parser, AFTER_THOUGHT);
}

/* Only here can a call do without its marker. */
static bool begin_answer(struct reply_parser *parser)
{
    const struct reply_style *style = parser->style;
    if (style->calls == CALLS_NONE)
        return enter(parser, IN_TEXT);
    run_begin(parser, format_first_step(style->call_format));
    return enter(parser, IN_CALLS);
}

/* Sets `step` to where a run would begin here. */
static enum outcome peek_call(const struct reply_parser *parser, const struct step **step)
{
    const struct call_format *format = parser->style->call_format;
    *step = format_first_step(format);
    const enum outcome first = input_peek(&parser->input, str_from((*step)->text));
    if (first != ABSENT || parser->style->calls != CALLS_FREE)
        return first;

    for (*step = format->call; (*step)->kind != STEP_END; ++*step) {
        if ((*step)->may_open)
            return input_peek(&parser->input, str_from((*step)->text));
    }
    return ABSENT;
}

static bool read_text(struct reply_parser *parser)
{
    struct input *input = &parser->input;
    const enum call_rule rule = parser->style->calls;
    if (rule != CALLS_FREE && rule != CALLS_AFTER_TEXT) {
        input->at = input->text.size;
        give_content(parser);
        return false;
    }

    const struct step *step;
    enum outcome call;
    while ((call = peek_call(parser, &step)) == ABSENT)
        input->at++;
    give_content(parser);
    if (call == UNDECIDED)
        return false;
    run_begin(parser, step);
    return enter(parser, IN_CALLS);
}

static bool read_stage(struct reply_parser *parser)
{
    switch (parser->stage) {
    case BEFORE_THOUGHT:
        return read_opening(parser);
    case THOUGHT_BEGINS:
        return drop_line_breaks(parser, IN_THOUGHT);
    case IN_THOUGHT:
        return read_thought(parser);
    case AFTER_THOUGHT:
        return drop_line_breaks(parser, ANSWER_BEGINS);
    case ANSWER_BEGINS:
        return begin_answer(parser);
    case IN_TEXT:
        return read_text(parser);
    case IN_CALLS:
        return run_read(parser) && enter(parser, IN_TEXT);
    }
    return false;
}

void reply_parser_push(struct reply_parser *parser, struct str text, struct reply *reply)
{
    parser->reply = reply;
    input_append(&parser->input, text);
    while (read_stage(parser))
        continue;
}

bool reply_parser_finish(struct reply_parser *parser, struct reply *reply)
{
    parser->reply = reply;
    parser->input.at = parser->input.text.size;
    if (parser->stage == IN_CALLS)
        run_cut(parser);

    const bool is_thinking =
        parser->stage == IN_THOUGHT ||
        (parser->stage == BEFORE_THOUGHT && parser->style->thought == THOUGHT_OPEN);
    if (is_thinking)
        give_out(parser, &reply->reasoning);
    else
        give_content(parser);
    if (!parser->follows_call)
        buffer_append(is_thinking ? &reply->reasoning : &reply->content,
                      buffer_str(&parser->space));
    return parser->call_count > 0 && !(parser->is_cut && is_wanted(parser));
}
