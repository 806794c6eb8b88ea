/* Strings. A `str` views bytes that someone else owns: it may hold NUL and need not end with one.
 * A `buffer` owns bytes and grows. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/error.h"

struct str {
    const char *data;
    size_t size;
};

/* C strings that someone else owns, such as the values of a flag. */
struct text_list {
    const char *const *items;
    int count;
};

/* A string literal as a str. */
#define STR(literal) ((struct str){"" literal, sizeof(literal) - 1})

/* The bytes of `count` items. */
#define STR_OF_ITEMS(items, count) ((struct str){(const char *)(items), (count) * sizeof *(items)})

/* The arguments of "%.*s". */
#define STR_ARGS(text) (int)(text).size, (text).data

#define STR_NOT_FOUND SIZE_MAX

static inline struct str str_from(const char *text)
{
    return (struct str){text, strlen(text)};
}

/* `data` is NULL for what is not a JSON string. */
struct json_t;
struct str str_from_json(const struct json_t *string);

/* Bytes [start, end). */
static inline struct str str_slice(struct str text, size_t start, size_t end)
{
    return (struct str){text.data + start, end - start};
}

static inline bool str_equal(struct str a, struct str b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

bool str_starts_with(struct str text, struct str prefix);
bool str_ends_with(struct str text, struct str suffix);

/* Moves `size` bytes off the front of a message that we wrote ourselves, and which so has them. */
void str_take(struct str *from, void *to, size_t size);

/* Without ASCII white space at its end, or at both ends. */
struct str str_trim_end(struct str text);
struct str str_trim(struct str text);

/* Without the byte-order mark that some editors put before UTF-8. */
struct str str_skip_byte_order_mark(struct str text);

/* The offset of the first `needle` in `text`, or STR_NOT_FOUND. Linear time. */
size_t str_find(struct str text, struct str needle);

/* `choices` is a list such as "silu|swish". The first takes the next one off its front. */
struct str str_next_choice(struct str *choices);
bool str_is_among(struct str text, struct str choices);

/* Takes the next item off a list that commas or white space part. Empty at its end. */
struct str str_next_item(const char **list);

/* Of up to eight bytes. */
uint64_t str_read_little_endian(const void *bytes, size_t size);

/* Two digits a byte. The first adds a NUL; the second is false for anything but digits. */
void str_write_hex(struct str bytes, char *digits);
bool str_read_hex(struct str digits, uint8_t *bytes);

/* Replaces control characters and broken UTF-8 with '?', so that the text stays one line. */
void str_make_printable(char *text);

/* Starts as `{0}`. After any append, `data` is followed by a NUL. */
struct buffer {
    char *data;
    size_t size, capacity;
};

void buffer_append(struct buffer *buffer, struct str text);
void buffer_append_byte(struct buffer *buffer, char byte);
void buffer_format(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

/* Appends a part of a URL, with its percent escapes decoded. A stray "%" stays. */
void buffer_append_unescaped(struct buffer *buffer, struct str text);

/* Appends `size` bytes for the caller to fill, and returns them. */
char *buffer_extend(struct buffer *buffer, size_t size);

/* Whether it could grow by `size` bytes now; see machine_check_room. */
bool buffer_check_room(const struct buffer *buffer, size_t size, struct error *error);

/* Keeps the first `size` bytes. */
void buffer_truncate(struct buffer *buffer, size_t size);

/* Valid until the buffer changes; never a NULL pointer, and always followed by a NUL. */
struct str buffer_str(const struct buffer *buffer);

void buffer_free(struct buffer *buffer);
