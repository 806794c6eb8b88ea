/* The text that a parser has not yet given out, and ways to read it that wait at its end and go on
 * from there. None reads more than a marker's length twice. */
#pragma once

#include "text/reply/format.h"

enum outcome {
    UNDECIDED, /* until there is more text */
    ABSENT,
    FOUND,
};

/* Starts as `{0}`. Bytes [held, at) have been read, but what they are is not yet known. */
struct input {
    struct buffer text;
    size_t held, at;
};

void input_append(struct input *input, struct str text);

static inline struct str input_rest(const struct input *input)
{
    return str_slice(buffer_str(&input->text), input->at, input->text.size);
}

static inline struct str input_held(const struct input *input)
{
    return str_slice(buffer_str(&input->text), input->held, input->at);
}

/* Gives the held bytes and lets them go. They are valid until the next append. */
struct str input_release(struct input *input);

/* Whether the text comes next. The second also reads it. */
enum outcome input_peek(const struct input *input, struct str text);
enum outcome input_take(struct input *input, struct str text);

/* These two are true if another byte follows. */
bool input_skip_space(struct input *input);
bool input_skip_line_breaks(struct input *input);

/* Reads a name, whose `size` starts as 0. It is then the last so many bytes that were read. */
enum outcome input_take_name(struct input *input, size_t *size);

/* A place in a JSON value. Starts as `{0}`. */
struct json_place {
    size_t size, depth;
    bool in_string, is_escaped;
};

/* True if the byte closes the value. */
bool json_place_advance(struct json_place *place, char byte);

/* Reads a JSON value by its brackets and quotes alone. It is ABSENT where one of the format's
 * markers comes first, outside any string. */
enum outcome input_take_json(struct input *input, struct json_place *place,
                             const struct call_format *format);
