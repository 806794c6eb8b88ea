/* String views and growable buffers. */
#include "base/str.h"

#include <assert.h>
#include <ctype.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

#include "base/array.h"
#include "base/machine.h"

struct str str_from_json(const json_t *string)
{
    return (struct str){json_string_value(string), json_string_length(string)};
}

bool str_starts_with(struct str text, struct str prefix)
{
    return text.size >= prefix.size && str_equal(str_slice(text, 0, prefix.size), prefix);
}

bool str_ends_with(struct str text, struct str suffix)
{
    return text.size >= suffix.size &&
           str_equal(str_slice(text, text.size - suffix.size, text.size), suffix);
}

struct str str_trim_end(struct str text)
{
    while (text.size > 0 && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    return text;
}

struct str str_trim(struct str text)
{
    while (text.size > 0 && isspace((unsigned char)text.data[0]))
        text = str_slice(text, 1, text.size);
    return str_trim_end(text);
}

struct str str_skip_byte_order_mark(struct str text)
{
    const struct str mark = STR("\xEF\xBB\xBF");
    return str_starts_with(text, mark) ? str_slice(text, mark.size, text.size) : text;
}

size_t str_find(struct str text, struct str needle)
{
    if (needle.size == 0)
        return 0;
    if (needle.size > text.size)
        return STR_NOT_FOUND;
    const char *found = memmem(text.data, text.size, needle.data, needle.size);
    return found ? (size_t)(found - text.data) : STR_NOT_FOUND;
}

void str_take(struct str *from, void *to, size_t size)
{
    assert(size <= from->size);
    if (size > 0)
        memcpy(to, from->data, size);
    *from = str_slice(*from, size, from->size);
}

struct str str_next_choice(struct str *choices)
{
    const size_t end = MIN_OF(str_find(*choices, STR("|")), choices->size);
    const struct str choice = str_slice(*choices, 0, end);
    *choices = str_slice(*choices, MIN_OF(end + 1, choices->size), choices->size);
    return choice;
}

bool str_is_among(struct str text, struct str choices)
{
    while (choices.size > 0) {
        if (str_equal(text, str_next_choice(&choices)))
            return true;
    }
    return false;
}

struct str str_next_item(const char **list)
{
    static const char separators[] = ", \t\r\n";
    *list += strspn(*list, separators);
    const struct str item = {*list, strcspn(*list, separators)};
    *list += item.size;
    return item;
}

uint64_t str_read_little_endian(const void *bytes, size_t size)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number |= (uint64_t)((const uint8_t *)bytes)[i] << 8 * i;
    return number;
}

void str_write_hex(struct str bytes, char *digits)
{
    for (size_t i = 0; i < bytes.size; i++)
        snprintf(digits + 2 * i, 3, "%02x", (uint8_t)bytes.data[i]);
}

bool str_read_hex(struct str digits, uint8_t *bytes)
{
    for (size_t i = 0; i < digits.size / 2; i++) {
        const char pair[3] = {digits.data[2 * i], digits.data[2 * i + 1]};
        if (!isxdigit((uint8_t)pair[0]) || !isxdigit((uint8_t)pair[1]))
            return false;
        bytes[i] = (uint8_t)strtol(pair, NULL, 16);
    }
    return true;
}

void str_make_printable(char *text)
{
    const char *end = text + strlen(text);
    while (text < end) {
        utf8proc_int32_t code;
        utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)text, end - text, &code);
        if (size < 0 || utf8proc_category(code) == UTF8PROC_CATEGORY_CC)
            *text++ = '?';
        else
            text += size;
    }
}

char *buffer_extend(struct buffer *buffer, size_t size)
{
    buffer->data = array_grow(buffer->data, &buffer->capacity, buffer->size + size + 1, 1);
    char *room = buffer->data + buffer->size;
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
    return room;
}

void buffer_append(struct buffer *buffer, struct str text)
{
    char *room = buffer_extend(buffer, text.size);
    if (text.size > 0)
        memcpy(room, text.data, text.size);
}

void buffer_append_byte(struct buffer *buffer, char byte)
{
    *buffer_extend(buffer, 1) = byte;
}

void buffer_format(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    va_start(arguments, format);
    vsnprintf(buffer_extend(buffer, size), size + 1, format, arguments);
    va_end(arguments);
}

bool buffer_check_room(const struct buffer *buffer, size_t size, struct error *error)
{
    const size_t total = buffer->size + size;
    return total < buffer->capacity ||
           machine_check_room(MAX_OF(total, 2 * buffer->capacity), error);
}

void buffer_append_unescaped(struct buffer *buffer, struct str text)
{
    const size_t start = buffer->size;
    char *to = buffer_extend(buffer, text.size);
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte;
        if (text.data[i] == '%' && i + 2 < text.size &&
            str_read_hex(str_slice(text, i + 1, i + 3), &byte))
            i += 2;
        else
            byte = text.data[i];
        to[size++] = (char)byte;
    }
    buffer_truncate(buffer, start + size);
}

void buffer_truncate(struct buffer *buffer, size_t size)
{
    if (size >= buffer->size)
        return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

struct str buffer_str(const struct buffer *buffer)
{
    return (struct str){buffer->data ? buffer->data : "", buffer->size};
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}
