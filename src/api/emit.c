/* The JSON writer for responses. */
#include "api/emit.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <utf8proc.h>

#include "base/machine.h"

/* No value ends with one of these bytes, so the last byte tells whether a comma is due. */
static void begin_value(struct buffer *out, const char *key)
{
    if (out->size > 0 && !strchr("{[: \n", out->data[out->size - 1]))
        buffer_append_byte(out, ',');
    if (key) {
        buffer_append_byte(out, '"');
        buffer_append(out, str_from(key));
        buffer_append(out, STR("\":"));
    }
}

void emit_object(struct buffer *out, const char *key)
{
    begin_value(out, key);
    buffer_append_byte(out, '{');
}

void emit_object_end(struct buffer *out)
{
    buffer_append_byte(out, '}');
}

void emit_array(struct buffer *out, const char *key)
{
    begin_value(out, key);
    buffer_append_byte(out, '[');
}

void emit_array_end(struct buffer *out)
{
    buffer_append_byte(out, ']');
}

/* Appends the first character of `text`, and returns how many bytes it took. */
static size_t append_character(struct buffer *out, struct str text)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    utf8proc_int32_t code;
    const utf8proc_ssize_t size = utf8proc_iterate(bytes, (utf8proc_ssize_t)text.size, &code);
    if (size < 0) {
        buffer_append(out, STR("\xEF\xBF\xBD"));
        size_t taken = 1; /* the start of a character counts once, however long it is */
        while (bytes[0] >= 0xC0 && taken < text.size && (bytes[taken] & 0xC0) == 0x80)
            taken++;
        return taken;
    }

    /* Clients that split events with Python's splitlines also split at the last three. */
    if (code == '\n')
        buffer_append(out, STR("\\n"));
    else if (code == '"' || code == '\\')
        buffer_format(out, "\\%c", code);
    else if (code < 0x20 || code == 0x85 || code == 0x2028 || code == 0x2029)
        buffer_format(out, "\\u%04x", code);
    else
        buffer_append(out, str_slice(text, 0, (size_t)size));
    return (size_t)size;
}

void emit_text(struct buffer *out, const char *key, struct str text)
{
    begin_value(out, key);
    buffer_append_byte(out, '"');
    for (size_t at = 0; at < text.size;)
        at += append_character(out, str_slice(text, at, text.size));
    buffer_append_byte(out, '"');
}

void emit_key(struct buffer *out, struct str key)
{
    emit_text(out, NULL, key);
    buffer_append_byte(out, ':');
}

void emit_string(struct buffer *out, const char *key, const char *text)
{
    if (text)
        emit_text(out, key, str_from(text));
    else
        emit_null(out, key);
}

void emit_null(struct buffer *out, const char *key)
{
    begin_value(out, key);
    buffer_append(out, STR("null"));
}

void emit_bool(struct buffer *out, const char *key, bool value)
{
    begin_value(out, key);
    buffer_append(out, value ? STR("true") : STR("false"));
}

void emit_int(struct buffer *out, const char *key, int64_t number)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, number);
    begin_value(out, key);
    buffer_append(out, str_from(digits));
}

void emit_ints(struct buffer *out, const char *key, const int_array *numbers)
{
    emit_array(out, key);
    for (size_t i = 0; i < numbers->count; i++)
        emit_int(out, NULL, numbers->items[i]);
    emit_array_end(out);
}

void emit_float(struct buffer *out, const char *key, float number)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.17g", number);
    begin_value(out, key);
    buffer_append(out, str_from(digits));
    if (!strpbrk(digits, ".e"))
        buffer_append(out, STR(".0"));
}

void emit_number(struct buffer *out, const char *key, double number)
{
    begin_value(out, key);
    buffer_format(out, number == floor(number) ? "%.0f" : "%.17g", number);
}

void emit_id(struct buffer *out, const char *prefix, struct str suffix)
{
    struct buffer id = {0};
    buffer_append(&id, str_from(prefix));
    if (suffix.size > 0) {
        buffer_append(&id, suffix);
    } else {
        uint64_t bits[2];
        machine_random(bits, sizeof bits);
        buffer_format(&id, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    }
    emit_text(out, "id", buffer_str(&id));
    buffer_free(&id);
}
