/* Splits a model's text into reasoning, content and calls, whole and in pieces. The parts are the
 * text, a chat template that picks the formats, and the tools. */
#include "fuzz/fuzz.h"
#include "text/reply/parser.h"

static void add_text(struct buffer *whole, const struct buffer *part)
{
    assert(fuzz_is_utf8(buffer_str(part)));
    buffer_append(whole, buffer_str(part));
}

/* Joins as a client would. */
static void add_part(struct reply *whole, struct reply *part)
{
    add_text(&whole->reasoning, &part->reasoning);
    add_text(&whole->content, &part->content);
    for (size_t i = 0; i < part->calls.count; i++) {
        const struct reply_call *call = &part->calls.items[i];
        if (call->name.size > 0)
            array_push(&whole->calls, (struct reply_call){0});
        assert(whole->calls.count > 0 && (size_t)call->index + 1 == whole->calls.count);
        add_text(&array_last(&whole->calls).name, &call->name);
        add_text(&array_last(&whole->calls).arguments, &call->arguments);
    }
    reply_clear(part);
}

/* Without dice, in one piece. Returns what reply_parser_finish does. */
static bool parse(const struct reply_style *style, struct str text, struct random *dice,
                  struct reply *whole)
{
    struct reply_parser *parser = reply_parser_create(style);
    struct reply part = {0};
    while (text.size > 0) {
        size_t end = dice ? 1 + (size_t)random_below(dice, 6) : text.size;
        while (end < text.size && (text.data[end] & 0xC0) == 0x80)
            end++;
        end = MIN_OF(end, text.size);
        reply_parser_push(parser, str_slice(text, 0, end), &part);
        add_part(whole, &part);
        text = str_slice(text, end, text.size);
    }
    const bool has_whole_calls = reply_parser_finish(parser, &part);
    add_part(whole, &part);
    reply_free(&part);
    reply_parser_free(parser);
    return has_whole_calls;
}

static bool are_equal(const struct buffer *a, const struct buffer *b)
{
    return str_equal(buffer_str(a), buffer_str(b));
}

static void compare(const struct reply_style *style, struct str text, struct random *dice)
{
    struct reply one = {0}, many = {0};
    const bool is_whole = parse(style, text, NULL, &one);
    const bool is_whole_in_pieces = parse(style, text, dice, &many);
    assert(is_whole == is_whole_in_pieces && one.calls.count == many.calls.count);
    assert(are_equal(&one.reasoning, &many.reasoning) && are_equal(&one.content, &many.content));
    for (size_t i = 0; i < one.calls.count; i++) {
        assert(are_equal(&one.calls.items[i].name, &many.calls.items[i].name));
        assert(are_equal(&one.calls.items[i].arguments, &many.calls.items[i].arguments));
    }
    reply_free(&one);
    reply_free(&many);
}

void fuzz_one(struct str input)
{
    struct random dice = fuzz_random(input);
    const struct str text = fuzz_next_part(&input);
    const struct str template = fuzz_next_part(&input);
    struct reply_style style = {
        .thought_format = format_find_thought(NULL, template),
        .call_format = format_find_calls(NULL, template),
        .is_single = random_below(&dice, 4) == 0,
        .tools = fuzz_next_json(&input),
    };
    if (style.thought_format)
        style.thought = random_below(&dice, THOUGHT_JUST_CLOSED + 1);
    if (style.call_format && json_is_object(style.tools))
        style.calls = random_below(&dice, CALLS_ONLY + 1);
    if (fuzz_is_utf8(text))
        compare(&style, text, &dice);
    json_decref(style.tools);
}
