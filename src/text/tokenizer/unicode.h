/* Characters of UTF-8 text. Except for unicode_valid_prefix, the text must be valid. */
#pragma once

#include "base/str.h"

/* The size of the character that starts with this byte. */
static inline size_t unicode_width(char first)
{
    const uint8_t byte = (uint8_t)first;
    return byte < 0xC0 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

static inline bool unicode_is_continuation(char byte)
{
    return ((uint8_t)byte & 0xC0) == 0x80;
}

static inline bool unicode_is_ascii(char byte)
{
    return (uint8_t)byte < 0x80;
}

/* Where the run of ASCII that begins at `offset` ends. */
size_t unicode_skip_ascii(struct str text, size_t offset);

/* The character that starts at `*offset`, which moves past it. */
int32_t unicode_next(struct str text, size_t *offset);

/* The character that ends at `*offset`, which moves before it. */
int32_t unicode_previous(struct str text, size_t *offset);

void unicode_append(struct buffer *text, int32_t code);

/* How many of the leading bytes are whole, valid characters. */
size_t unicode_valid_prefix(struct str bytes);

bool unicode_is_mark(int32_t code);
bool unicode_is_space(int32_t code);

/* Whether `\w` matches it: a letter, mark, digit or connector. */
bool unicode_is_word(int32_t code);

struct str unicode_trim_start(struct str text);
struct str unicode_trim_end(struct str text);

/* NFD is `{0}`, and NFKC has both. */
struct unicode_form {
    bool compose, compatibility;
};

/* Appends `text` in a normalization form, in n log n time. */
void unicode_normalize(struct str text, struct unicode_form form, struct buffer *normalized);
