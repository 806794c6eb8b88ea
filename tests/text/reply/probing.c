/* Reads styles from JSON, and writes replies as JSON. */
#include "probing.h"

#include <stdio.h>

static int find_word(const json_t *word, const char *choices)
{
    struct str rest = str_from(choices);
    for (int i = 0; word && rest.size > 0; i++) {
        if (str_equal(str_next_choice(&rest), str_from(json_string_value(word))))
            return i;
    }
    return 0;
}

static struct reply_style read_style(const json_t *request)
{
    const struct str template = str_from(json_string_value(json_object_get(request, "template")));
    const char *parser = json_string_value(json_object_get(request, "parser"));
    return (struct reply_style){
        .thought_format = format_find_thought(NULL, template),
        .thought = find_word(json_object_get(request, "thought"), "none|possible|open|closed"),
        .call_format = format_find_calls(parser, template),
        .calls =
            find_word(json_object_get(request, "calls"), "none|free|after text|or content|only"),
        .is_single = json_is_true(json_object_get(request, "is_single")),
        .tools = json_object_get(request, "tools"),
    };
}

void answer_requests(answer_function *answer)
{
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, stdin) > 0) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
        const struct reply_style style = read_style(request);
        const bool is_known = (style.thought_format || style.thought == THOUGHT_NONE) &&
                              (style.call_format || style.calls == CALLS_NONE);
        json_t *result = is_known ? answer(&style, request) : json_null();
        json_dumpf(result, stdout, JSON_ENCODE_ANY);
        putchar('\n');
        fflush(stdout);
        json_decref(result);
        json_decref(request);
    }
    free(line);
}

static bool join_text(struct buffer *whole, const struct buffer *part)
{
    const struct str text = buffer_str(part);
    buffer_append(whole, text);
    return text.size == 0 || (text.data[0] & 0xC0) != 0x80;
}

static bool join(struct reply *whole, const struct reply *part)
{
    bool ok = join_text(&whole->reasoning, &part->reasoning);
    ok &= join_text(&whole->content, &part->content);
    for (size_t i = 0; ok && i < part->calls.count; i++) {
        const struct reply_call *call = &part->calls.items[i];
        if (call->name.size > 0)
            array_push(&whole->calls, (struct reply_call){0});
        ok = whole->calls.count > 0 && (size_t)call->index + 1 == whole->calls.count &&
             join_text(&array_last(&whole->calls).name, &call->name) &&
             join_text(&array_last(&whole->calls).arguments, &call->arguments);
    }
    return ok;
}

static json_t *to_string(const struct buffer *text)
{
    return json_stringn(buffer_str(text).data, text->size);
}

static json_t *to_json(const struct reply *reply)
{
    json_t *calls = json_array();
    for (size_t i = 0; i < reply->calls.count; i++) {
        const struct reply_call *call = &reply->calls.items[i];
        json_array_append_new(
            calls, json_pack("[oo]", to_string(&call->name), to_string(&call->arguments)));
    }
    return json_pack("{s:o, s:o, s:o}", "reasoning", to_string(&reply->reasoning), "content",
                     to_string(&reply->content), "calls", calls);
}

json_t *parse_pieces(const struct reply_style *style, struct str text, const int_array *cuts)
{
    struct reply_parser *parser = reply_parser_create(style);
    struct reply whole = {0}, part = {0};
    bool ok = true;
    for (size_t i = 0, start = 0; i <= cuts->count; i++) {
        const size_t end = i < cuts->count ? (size_t)cuts->items[i] : text.size;
        reply_parser_push(parser, str_slice(text, start, end), &part);
        ok &= join(&whole, &part);
        reply_clear(&part);
        start = end;
    }
    json_t *early = to_json(&whole);
    const bool has_whole_calls = reply_parser_finish(parser, &part);

    json_t *result = ok && join(&whole, &part) ? to_json(&whole) : json_null();
    json_object_set_new(result, "is_whole", json_boolean(has_whole_calls));
    json_object_set_new(result, "before_the_end", early);
    reply_parser_free(parser);
    reply_free(&whole);
    reply_free(&part);
    return result;
}
