/* Reads a call that is one JSON object, with the name and the arguments in either order. */
#include "text/reply/state.h"

enum phase {
    BEFORE_OBJECT,
    BEFORE_KEY,
    IN_KEY,
    BEFORE_COLON,
    BEFORE_VALUE,
    IN_VALUE,
    IN_ARGUMENTS,
    AFTER_VALUE,
    AFTER_OBJECT,
};

enum member {
    MEMBER_OTHER,
    MEMBER_LABEL,
    MEMBER_NAME,
    MEMBER_ARGUMENTS,
};

/* Models mix up the two words for arguments. */
static const struct {
    const char *key;
    enum member member;
} members[] = {
    {"\"type\"", MEMBER_LABEL},
    {"\"id\"", MEMBER_LABEL},
    {"\"name\"", MEMBER_NAME},
    {"\"arguments\"", MEMBER_ARGUMENTS},
    {"\"parameters\"", MEMBER_ARGUMENTS},
};

static enum outcome advance(struct reply_parser *parser, enum outcome outcome, enum phase next)
{
    if (outcome == FOUND) {
        parser->run.place.phase = next;
        parser->run.place.json = (struct json_place){0};
    }
    return outcome;
}

/* Sets `text` to the whole value, once that has been read. */
static enum outcome take_value(struct reply_parser *parser, struct str *text)
{
    struct json_place *place = &parser->run.place.json;
    const enum outcome outcome = input_take_json(&parser->input, place, parser->run.format);
    const struct str held = input_held(&parser->input);
    *text = str_slice(held, held.size - place->size, held.size);
    return outcome;
}

/* False unless the text is a JSON string. */
static bool unquote(struct str text, struct buffer *out)
{
    json_t *string =
        text.data[0] == '"' ? json_loadb(text.data, text.size, JSON_DECODE_ANY, NULL) : NULL;
    if (!string)
        return false;
    buffer_append(out, str_from(json_string_value(string)));
    json_decref(string);
    return true;
}

static enum outcome read_key(struct reply_parser *parser)
{
    struct run *run = &parser->run;
    struct str key;
    const enum outcome outcome = take_value(parser, &key);
    if (outcome != FOUND)
        return outcome;

    run->place.member = MEMBER_OTHER;
    for (size_t i = 0; i < COUNT_OF(members) && !run->is_settled; i++) {
        if (str_equal(key, str_from(members[i].key)))
            run->place.member = members[i].member;
    }
    run->place.has_other |= run->place.member == MEMBER_OTHER;

    /* An answer in JSON must not be held back to its end. */
    const bool is_content = run->place.member == MEMBER_OTHER && !run->has_marker;
    return is_content && !run->is_settled ? ABSENT : advance(parser, FOUND, BEFORE_COLON);
}

static enum outcome begin_value(struct reply_parser *parser)
{
    if (parser->run.place.member != MEMBER_ARGUMENTS || !parser_accepts_name(parser) ||
        input_peek(&parser->input, STR("{")) != FOUND)
        return advance(parser, FOUND, IN_VALUE);
    parser_begin_call(parser);
    return advance(parser, FOUND, IN_ARGUMENTS);
}

static void give_whole_call(struct reply_parser *parser)
{
    parser_begin_call(parser);
    parser_add_arguments(parser, parser->kept.size > 0 ? buffer_str(&parser->kept) : STR("{}"));
    parser->is_cut = false;
}

/* Arguments come here if they precede the name, or are null, or a string with the JSON in it. */
static enum outcome read_value(struct reply_parser *parser)
{
    struct step_place *place = &parser->run.place;
    struct str value;
    const enum outcome outcome = take_value(parser, &value);
    if (outcome != FOUND)
        return outcome;

    if (place->member == MEMBER_NAME) {
        buffer_truncate(&parser->name, 0);
        if (!unquote(value, &parser->name) || !parser_accepts_name(parser))
            return ABSENT;
    } else if (place->member == MEMBER_ARGUMENTS) {
        place->has_arguments = true;
        buffer_truncate(&parser->kept, 0);
        if (!unquote(value, &parser->kept) && !str_equal(value, STR("null")))
            buffer_append(&parser->kept, value);
    }
    if (!parser->run.is_settled && place->has_arguments && parser_accepts_name(parser))
        give_whole_call(parser);
    return advance(parser, FOUND, AFTER_VALUE);
}

static enum outcome end_value(struct reply_parser *parser)
{
    struct run *run = &parser->run;
    if (input_take(&parser->input, STR(",")) == FOUND)
        return advance(parser, FOUND, BEFORE_KEY);
    if (input_take(&parser->input, STR("}")) != FOUND)
        return ABSENT;

    /* A call may have no arguments, but an unknown member may have held them. */
    const bool is_call = run->has_marker && !run->place.has_other && parser_accepts_name(parser);
    if (!run->is_settled && !is_call)
        return ABSENT;
    if (!run->is_settled)
        give_whole_call(parser);
    input_release(&parser->input);
    return advance(parser, FOUND, AFTER_OBJECT);
}

static enum outcome read_phase(struct reply_parser *parser)
{
    struct input *input = &parser->input;
    const enum phase phase = parser->run.place.phase;
    if (phase != IN_KEY && phase != IN_VALUE && phase != IN_ARGUMENTS && !input_skip_space(input))
        return UNDECIDED;

    switch (phase) {
    case BEFORE_OBJECT:
        buffer_truncate(&parser->kept, 0);
        return advance(parser, input_take(input, STR("{")), BEFORE_KEY);
    case BEFORE_KEY:
        return advance(parser, input_peek(input, STR("\"")), IN_KEY);
    case IN_KEY:
        return read_key(parser);
    case BEFORE_COLON:
        return advance(parser, input_take(input, STR(":")), BEFORE_VALUE);
    case BEFORE_VALUE:
        return begin_value(parser);
    case IN_VALUE:
        return read_value(parser);
    case IN_ARGUMENTS:
        return advance(parser, run_read_arguments(parser), AFTER_VALUE);
    default:
        return end_value(parser);
    }
}

enum outcome object_read(struct reply_parser *parser)
{
    enum outcome outcome = FOUND;
    while (outcome == FOUND && parser->run.place.phase != AFTER_OBJECT)
        outcome = read_phase(parser);
    return outcome;
}
