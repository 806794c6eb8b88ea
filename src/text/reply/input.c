/* Reads text that is still arriving. */
#include "text/reply/input.h"

#include "base/memory.h"

void input_append(struct input *input, struct str text)
{
    if (input->held > 0) {
        const size_t kept = input->text.size - input->held;
        memmove(input->text.data, input->text.data + input->held, kept);
        buffer_truncate(&input->text, kept);
        input->at -= input->held;
        input->held = 0;
    }
    buffer_append(&input->text, text);
}

struct str input_release(struct input *input)
{
    const struct str held = input_held(input);
    input->held = input->at;
    return held;
}

enum outcome input_peek(const struct input *input, struct str text)
{
    const struct str rest = input_rest(input);
    if (memcmp(rest.data, text.data, MIN_OF(rest.size, text.size)) != 0)
        return ABSENT;
    return rest.size < text.size ? UNDECIDED : FOUND;
}

enum outcome input_take(struct input *input, struct str text)
{
    const enum outcome outcome = input_peek(input, text);
    if (outcome == FOUND)
        input->at += text.size;
    return outcome;
}

/* The buffer's closing NUL ends the run. */
static bool skip(struct input *input, const char *bytes)
{
    input->at += strspn(input_rest(input).data, bytes);
    return input->at < input->text.size;
}

bool input_skip_space(struct input *input)
{
    return skip(input, " \t\r\n");
}

bool input_skip_line_breaks(struct input *input)
{
    return skip(input, "\r\n");
}

enum outcome input_take_name(struct input *input, size_t *size)
{
    for (; input->at < input->text.size; input->at++, ++*size) {
        const char byte = input->text.data[input->at];
        if (!format_is_name_byte(byte))
            return *size > 0 ? FOUND : ABSENT;
        const bool begins_character = (byte & 0xC0) != 0x80;
        if (*size >= MAX_NAME_SIZE && begins_character)
            return ABSENT;
    }
    return UNDECIDED;
}

bool json_place_advance(struct json_place *place, char byte)
{
    place->size++;
    if (place->in_string) {
        place->in_string = place->is_escaped || byte != '"';
        place->is_escaped = !place->is_escaped && byte == '\\';
        return !place->in_string && place->depth == 0;
    }
    place->in_string = byte == '"';
    place->depth += byte == '{' || byte == '[';
    return (byte == '}' || byte == ']') && place->depth > 0 && --place->depth == 0;
}

static enum outcome peek_marker(const struct input *input, const struct call_format *format)
{
    enum outcome outcome = ABSENT;
    const char *marker;
    for (int i = 0; outcome == ABSENT && (marker = format_marker(format, i)); i++)
        outcome = input_peek(input, str_from(marker));
    return outcome;
}

enum outcome input_take_json(struct input *input, struct json_place *place,
                             const struct call_format *format)
{
    while (input->at < input->text.size) {
        const char byte = input->text.data[input->at];
        if (!place->in_string && place->depth == 0 && strchr(",}] \t\r\n", byte))
            return place->size > 0 ? FOUND : ABSENT; /* a number or a word has no closing byte */
        if (!place->in_string && (byte == '<' || byte == '[')) {
            const enum outcome marker = peek_marker(input, format);
            if (marker != ABSENT)
                return marker == FOUND ? ABSENT : UNDECIDED;
        }
        input->at++;
        if (json_place_advance(place, byte))
            return FOUND;
    }
    return UNDECIDED;
}
