/* Reads data: URLs, and base64 in the forms that clients send. */
#include <ctype.h>
#include <openssl/evp.h>
#include <strings.h>

#include "base/memory.h"
#include "media/fetch_scheme.h"

enum {
    BATCH = 4096, /* digits decoded at once; a multiple of 4 */
};

/* What each character means: a digit of the standard alphabet, ' ' for space, or else 0. */
static void fill_meanings(char meanings[256])
{
    for (int c = 0; c < 256; c++)
        meanings[c] = c < 128 && isalnum(c) ? (char)c : c < 128 && isspace(c) ? ' ' : 0;
    meanings['+'] = meanings['-'] = '+';
    meanings['/'] = meanings['_'] = '/';
}

/* OpenSSL takes only whole groups of four, so the last is filled up with zero bits. */
static void decode_batch(uint8_t *digits, size_t count, struct buffer *bytes)
{
    const size_t start = bytes->size;
    const size_t whole = ROUND_UP(count, 4);
    memset(digits + count, 'A', whole - count);
    EVP_DecodeBlock((uint8_t *)buffer_extend(bytes, whole / 4 * 3), digits, (int)whole);
    buffer_truncate(bytes, start + count * 3 / 4);
}

static bool decode(struct str text, size_t max_bytes, struct buffer *bytes, struct error *error)
{
    char meanings[256];
    fill_meanings(meanings);
    text = str_trim_end(text);
    while (text.size > 0 && text.data[text.size - 1] == '=')
        text = str_trim_end(str_slice(text, 0, text.size - 1));

    const size_t start = bytes->size;
    for (size_t i = 0; i < text.size;) {
        uint8_t digits[BATCH];
        size_t count = 0;
        for (; i < text.size && count < BATCH; i++) {
            const char meaning = meanings[(uint8_t)text.data[i]];
            if (!meaning)
                return error_fail(error, ERROR_INVALID,
                                  "the base64 text has a stray character at offset %zu", i);
            digits[count] = meaning;
            count += meaning != ' ';
        }
        if (count % 4 == 1)
            return error_fail(error, ERROR_INVALID, "the base64 text is truncated");
        if (!buffer_check_room(bytes, BATCH, error))
            return false;
        decode_batch(digits, count, bytes);
        if (bytes->size - start > max_bytes)
            return fetch_too_large(max_bytes, error);
    }
    return true;
}

bool fetch_base64(struct str text, size_t max_bytes, struct buffer *bytes, struct error *error)
{
    const size_t start = bytes->size;
    const bool ok = decode(text, max_bytes, bytes, error);
    if (!ok)
        buffer_truncate(bytes, start);
    return ok;
}

static bool says_base64(struct str type)
{
    const struct str word = STR("base64");
    type = str_trim(type);
    return type.size >= word.size &&
           strncasecmp(type.data + type.size - word.size, word.data, word.size) == 0;
}

bool fetch_data(const struct fetch *fetch, struct str rest, struct buffer *bytes,
                struct error *error)
{
    /* A browser's recordings have a comma in their type: "video/webm;codecs=vp8,opus;base64,". */
    const struct str marker = STR(";base64,");
    const size_t marked = str_find(str_slice(rest, 0, MIN_OF(rest.size, 256)), marker);
    const size_t comma =
        marked == STR_NOT_FOUND ? str_find(rest, STR(",")) : marked + marker.size - 1;
    if (comma == STR_NOT_FOUND)
        return error_fail(error, ERROR_INVALID, "a data URL must look like data:TYPE;base64,DATA");

    struct str content = str_slice(rest, comma + 1, rest.size);
    struct buffer unescaped = {0};
    if (memchr(content.data, '%', content.size)) {
        buffer_append_unescaped(&unescaped, content);
        content = buffer_str(&unescaped);
    }

    bool ok = true;
    if (says_base64(str_slice(rest, 0, comma)))
        ok = decode(content, fetch->max_bytes, bytes, error);
    else if (content.size > fetch->max_bytes)
        ok = fetch_too_large(fetch->max_bytes, error);
    else
        buffer_append(bytes, content);
    buffer_free(&unescaped);
    return ok;
}
