/* What the files of the parser share. Each reader goes as far as the input lets it, and is called
 * again when there is more. */
#pragma once

#include "text/reply/input.h"
#include "text/reply/parser.h"

enum stage {
    BEFORE_THOUGHT,
    THOUGHT_BEGINS,
    IN_THOUGHT,
    AFTER_THOUGHT,
    ANSWER_BEGINS,
    IN_TEXT,
    IN_CALLS,
};

/* A place in one step of a format. Each step starts with `{0}`. */
struct step_place {
    int phase; /* of the step's reader */
    size_t name_size;
    struct json_place json;

    /* STEP_OBJECT */
    int member;
    bool has_arguments, has_other;

    /* STEP_PARAMETERS */
    int parameter_count;
    unsigned kinds; /* that the value may still be */
};

/* One run of calls, from the format's opening to its closing. */
struct run {
    const struct call_format *format;
    enum run_part {
        OPENING,
        CALL,
        CLOSING
    } part;
    const struct step *step;
    struct step_place place;
    bool has_marker, has_calls;
    bool is_settled; /* the current call counts, or the last one is over */
};

struct reply_parser {
    const struct reply_style *style;
    struct input input;
    struct reply *reply; /* during a push */

    enum stage stage;
    struct buffer space; /* white space that is given out only if more text follows */
    bool has_content, follows_call;

    struct run run;
    int call_count;
    bool is_cut;        /* the last call's arguments have not ended */
    struct buffer name; /* of the current call */
    struct buffer kept; /* arguments or a value that cannot be given out yet */
};

/* Whether the name that has been read makes a call: without a marker, only a tool's does. */
bool parser_accepts_name(const struct reply_parser *parser);

/* Settles that the held text has begun a call of that name. */
void parser_begin_call(struct reply_parser *parser);
void parser_add_arguments(struct reply_parser *parser, struct str text);

/* Begins a run at the format's first step, or at a later one of a call. */
void run_begin(struct reply_parser *parser, const struct step *step);

/* True once the run is over. What it then leaves held is content. */
bool run_read(struct reply_parser *parser);

/* At the end of the text, all of which is held. Releases what is not content. */
void run_cut(struct reply_parser *parser);

/* Gives out a JSON value as it is read. */
enum outcome run_read_arguments(struct reply_parser *parser);

enum outcome object_read(struct reply_parser *parser);
enum outcome parameters_read(struct reply_parser *parser);
void parameters_cut(struct reply_parser *parser);
