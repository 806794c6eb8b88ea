/* How models write their thoughts and their calls of tools. A format is data: the parser reads by
 * it, and the phrases that constrain a model are written from it. */
#pragma once

#include "base/str.h"

enum step_kind {
    STEP_END,
    STEP_MARKER, /* its text, which may be a special token */
    STEP_TEXT,
    STEP_SPACE, /* white space that is usual here; the parser takes any before every step */

    STEP_NAME,
    STEP_ID,         /* the model's own, which is not passed on */
    STEP_ARGUMENTS,  /* a JSON object */
    STEP_PARAMETERS, /* Qwen3-Coder's elements, one for each argument */
    STEP_OBJECT,     /* a JSON object with "name", and the arguments under its text */
};

struct step {
    enum step_kind kind;
    const char *text;
    int optional;  /* so many steps, from this one on, may be left out together */
    bool may_open; /* models forget the steps before it */
};

/* Calls are written as: opening, call, then any number of separator and call, then closing. The
 * first step of all is a marker. */
struct call_format {
    const char *names;    /* vLLM's, as "a|b" */
    const char *signs[2]; /* a chat template that holds these asks for it */
    const struct step *opening, *call, *closing;
    const char *separator;

    bool is_single;                    /* its templates refuse two calls in one message */
    bool has_short_ids;                /* they refuse an id that has not SHORT_ID_SIZE characters */
    const struct call_format *sibling; /* what other models write after the same first marker */
};

struct thought_format {
    const char *names;
    const char *opening, *closing;
};

enum {
    SHORT_ID_SIZE = 9,
    MAX_NAME_SIZE = 256, /* of a tool or a parameter */
};

/* `name` is vLLM's, or NULL to go by the source of the chat template. NULL if there is none. */
const struct call_format *format_find_calls(const char *name, struct str template);
const struct thought_format *format_find_thought(const char *name, struct str template);

/* Append the names, with commas between them. */
void format_list_calls(struct buffer *names);
void format_list_thoughts(struct buffer *names);

const struct step *format_first_step(const struct call_format *format);

/* The markers of a format by number, or NULL past the last. */
const char *format_marker(const struct call_format *format, int index);

/* Whether every format can tell the byte from what follows a name. */
bool format_is_name_byte(char byte);

/* Appends the id of a call, which the bits decide. */
void format_write_id(const struct call_format *format, uint64_t bits, struct buffer *id);
