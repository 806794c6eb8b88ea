/* Follows a format's steps through a run of calls. */
#include "text/reply/state.h"

static void go_to(struct run *run, enum run_part part, const struct step *step)
{
    run->part = part;
    run->step = step;
    run->place = (struct step_place){0};
}

static void begin_format(struct reply_parser *parser, const struct call_format *format)
{
    parser->run = (struct run){format, OPENING, format->opening};
    buffer_truncate(&parser->name, 0);
}

void run_begin(struct reply_parser *parser, const struct step *step)
{
    begin_format(parser, parser->style->call_format);
    if (step->may_open)
        go_to(&parser->run, CALL, step);
}

static enum outcome read_literal(struct reply_parser *parser)
{
    struct run *run = &parser->run;
    input_skip_space(&parser->input);
    const enum outcome outcome = input_take(&parser->input, str_trim(str_from(run->step->text)));
    run->has_marker |= outcome == FOUND && run->step->kind == STEP_MARKER;
    if (outcome == FOUND && run->is_settled)
        input_release(&parser->input);
    return outcome;
}

static enum outcome read_name(struct reply_parser *parser)
{
    size_t *size = &parser->run.place.name_size;
    if (*size == 0)
        input_skip_space(&parser->input);
    const enum outcome outcome = input_take_name(&parser->input, size);
    if (outcome != FOUND || parser->run.step->kind == STEP_ID)
        return outcome;

    const struct str held = input_held(&parser->input);
    buffer_append(&parser->name, str_trim(str_slice(held, held.size - *size, held.size)));
    return parser_accepts_name(parser) ? FOUND : ABSENT;
}

enum outcome run_read_arguments(struct reply_parser *parser)
{
    struct run *run = &parser->run;
    const enum outcome outcome = input_take_json(&parser->input, &run->place.json, run->format);
    parser_add_arguments(parser, input_release(&parser->input));
    parser->is_cut = outcome == UNDECIDED;
    return outcome;
}

static enum outcome read_bare_arguments(struct reply_parser *parser)
{
    if (!parser->run.is_settled) {
        input_skip_space(&parser->input);
        const enum outcome brace = input_peek(&parser->input, STR("{"));
        if (brace != FOUND)
            return brace;
        parser_begin_call(parser);
    }
    return run_read_arguments(parser);
}

static enum outcome read_step(struct reply_parser *parser)
{
    switch (parser->run.step->kind) {
    case STEP_MARKER:
    case STEP_TEXT:
        return read_literal(parser);
    case STEP_NAME:
    case STEP_ID:
        return read_name(parser);
    case STEP_ARGUMENTS:
        return read_bare_arguments(parser);
    case STEP_PARAMETERS:
        return parameters_read(parser);
    case STEP_OBJECT:
        return object_read(parser);
    default:
        return FOUND;
    }
}

/* Reads the separator if it is there, and expects another call either way. */
static bool read_separator(struct reply_parser *parser)
{
    struct run *run = &parser->run;
    const struct str separator = str_trim(str_from(run->format->separator));
    if (!input_skip_space(&parser->input))
        return false;
    if (separator.size > 0 && input_take(&parser->input, separator) == FOUND)
        input_release(&parser->input);

    run->is_settled = false;
    buffer_truncate(&parser->name, 0);
    go_to(run, CALL, run->format->call);
    return true;
}

/* For a step that is missing. False if that ends the run. */
static bool recover(struct reply_parser *parser)
{
    struct run *run = &parser->run;
    if (run->step->optional > 0 || run->is_settled) {
        go_to(run, run->part, run->step + MAX_OF(run->step->optional, 1));
    } else if (run->has_calls && str_trim(input_held(&parser->input)).size == 0) {
        run->is_settled = true;
        go_to(run, CLOSING, run->format->closing);
    } else if (!run->has_calls && run->format->sibling &&
               run->format == parser->style->call_format) {
        parser->input.at = parser->input.held;
        begin_format(parser, run->format->sibling);
    } else {
        return false;
    }
    return true;
}

bool run_read(struct reply_parser *parser)
{
    struct run *run = &parser->run;
    for (;;) {
        if (run->step->kind != STEP_END) {
            const enum outcome outcome = read_step(parser);
            if (outcome == UNDECIDED)
                return false;
            if (outcome == FOUND)
                go_to(run, run->part, run->step + 1);
            else if (!recover(parser))
                return true;
        } else if (run->part == OPENING) {
            go_to(run, CALL, run->format->call);
        } else if (run->part == CLOSING) {
            return true;
        } else if (!read_separator(parser)) {
            return false;
        }
    }
}

void run_cut(struct reply_parser *parser)
{
    if (!parser->run.is_settled)
        return;
    if (parser->run.step->kind == STEP_PARAMETERS)
        parameters_cut(parser);
    else if (parser->is_cut)
        parser_add_arguments(parser, input_held(&parser->input));
    input_release(&parser->input);
}
