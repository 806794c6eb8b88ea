/* Turns Qwen3-Coder's parameters into a JSON object. A string is given out as it comes; any other
 * value waits for its end, since it becomes a string if it is not JSON. */
#include "text/reply/kinds.h"
#include "text/reply/state.h"

enum phase {
    BEFORE_PARAMETER,
    IN_NAME,
    BEFORE_VALUE,
    IN_KEPT_VALUE,
    IN_STRING,
};

/* Where a value ends. Models forget its closing tag, and values may have that tag inside a line. */
static const char *const endings[] = {
    "\n</parameter>",  "\n<parameter=", "\n</function>\n</tool_call>",
    "</parameter>\n<", "</parameter><",
};

static void add_escaped(struct reply_parser *parser, struct str text)
{
    json_t *string = json_stringn_nocheck(text.data, text.size);
    char *quoted = json_dumps(string, JSON_ENCODE_ANY);
    if (quoted)
        parser_add_arguments(parser, (struct str){quoted + 1, strlen(quoted) - 2});
    free(quoted);
    json_decref(string);
}

static enum outcome read_name(struct reply_parser *parser)
{
    struct step_place *place = &parser->run.place;
    struct input *input = &parser->input;
    while (input->at < input->text.size && !strchr(">\n", input->text.data[input->at])) {
        input->at++;
        place->name_size++;
    }
    const struct str held = input_held(input);
    const enum outcome outcome = input_take(input, STR(">"));
    if (outcome != FOUND)
        return outcome;

    char *name = memory_copy(held.data + held.size - place->name_size, place->name_size);
    const json_t *tool = json_object_get(parser->style->tools, parser->name.data);
    place->kinds = kinds_of_property(json_object_get(tool, "parameters"), name, &(int){0});
    parser_add_arguments(parser, place->parameter_count++ > 0 ? STR(", \"") : STR("\""));
    add_escaped(parser, str_from(name));
    parser_add_arguments(parser, STR("\": "));
    free(name);

    input_release(input);
    place->phase = BEFORE_VALUE;
    return FOUND;
}

static enum outcome begin_value(struct reply_parser *parser)
{
    if (input_take(&parser->input, STR("\n")) == UNDECIDED)
        return UNDECIDED;
    input_release(&parser->input);
    buffer_truncate(&parser->kept, 0);
    parser->run.place.json = (struct json_place){0};
    parser->run.place.phase = IN_KEPT_VALUE;
    return FOUND;
}

static void begin_string(struct reply_parser *parser)
{
    parser_add_arguments(parser, STR("\""));
    add_escaped(parser, buffer_str(&parser->kept));
    parser->run.place.phase = IN_STRING;
}

static void release_value(struct reply_parser *parser)
{
    struct step_place *place = &parser->run.place;
    const struct str text = input_release(&parser->input);
    if (place->phase == IN_STRING) {
        add_escaped(parser, text);
        return;
    }
    buffer_append(&parser->kept, text);
    if (kinds_narrow(place->kinds, buffer_str(&parser->kept)) == KIND_STRING)
        begin_string(parser);
}

/* True if the value was kept, and is not a string. */
static bool give_kept(struct reply_parser *parser)
{
    if (parser->run.place.phase == IN_STRING)
        return false;
    const struct str json = kinds_read(parser->run.place.kinds, buffer_str(&parser->kept));
    if (json.size > 0)
        parser_add_arguments(parser, json);
    else
        begin_string(parser);
    return json.size > 0;
}

static enum outcome peek_ending(const struct reply_parser *parser)
{
    const struct step_place *place = &parser->run.place;
    const bool is_quoted =
        place->json.in_string && place->json.depth > 0 && place->kinds & (KIND_ARRAY | KIND_OBJECT);
    enum outcome outcome = ABSENT;
    for (size_t i = 0; i < COUNT_OF(endings) && outcome == ABSENT; i++) {
        if (!is_quoted || endings[i][0] == '\n')
            outcome = input_peek(&parser->input, str_from(endings[i]));
    }
    return outcome;
}

static enum outcome read_value(struct reply_parser *parser)
{
    struct input *input = &parser->input;
    enum outcome ending;
    while ((ending = peek_ending(parser)) == ABSENT)
        json_place_advance(&parser->run.place.json, input->text.data[input->at++]);
    release_value(parser);
    if (ending == UNDECIDED)
        return UNDECIDED;

    if (!give_kept(parser))
        parser_add_arguments(parser, STR("\""));
    input_skip_line_breaks(input);
    input_take(input, STR("</parameter>"));
    input_release(input);
    parser->run.place.phase = BEFORE_PARAMETER;
    return FOUND;
}

static enum outcome read_phase(struct reply_parser *parser)
{
    struct step_place *place = &parser->run.place;
    if (place->phase == IN_NAME)
        return read_name(parser);
    if (place->phase == BEFORE_VALUE)
        return begin_value(parser);
    if (place->phase != BEFORE_PARAMETER)
        return read_value(parser);

    input_skip_space(&parser->input);
    const enum outcome outcome = input_take(&parser->input, STR("<parameter="));
    if (outcome == FOUND) {
        place->name_size = 0;
        place->phase = IN_NAME;
    }
    return outcome;
}

enum outcome parameters_read(struct reply_parser *parser)
{
    if (!parser->run.is_settled) {
        parser_begin_call(parser);
        parser_add_arguments(parser, STR("{"));
    }
    enum outcome outcome;
    while ((outcome = read_phase(parser)) == FOUND)
        continue;
    if (outcome == UNDECIDED)
        return UNDECIDED;

    parser_add_arguments(parser, STR("}"));
    parser->is_cut = false;
    return FOUND;
}

/* The object is left open, as that of any call which is cut off. */
void parameters_cut(struct reply_parser *parser)
{
    const struct step_place *place = &parser->run.place;
    if (place->phase == IN_NAME) {
        const struct str held = input_held(&parser->input);
        parser_add_arguments(parser, place->parameter_count > 0 ? STR(", \"") : STR("\""));
        add_escaped(parser, str_slice(held, held.size - place->name_size, held.size));
    } else if (place->phase == IN_KEPT_VALUE || place->phase == IN_STRING) {
        release_value(parser);
        give_kept(parser);
    }
}
