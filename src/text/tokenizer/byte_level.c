/* Printable Latin-1 bytes stand for themselves. The 68 others take the characters from U+0100 on,
 * in order: 0x00 to 0x20, then 0x7F to 0xA0, then the soft hyphen. */
#include "text/tokenizer/byte_level.h"

#include "text/tokenizer/unicode.h"

enum {
    FOR_NUL = 0x100,
    FOR_DELETE = FOR_NUL + 0x21,
    FOR_SOFT_HYPHEN = FOR_DELETE + 0x22,
    SOFT_HYPHEN = 0xAD,
};

static int32_t character_of(uint8_t byte)
{
    if (byte <= ' ')
        return FOR_NUL + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return FOR_DELETE + (byte - 0x7F);
    return byte == SOFT_HYPHEN ? FOR_SOFT_HYPHEN : byte;
}

/* -1 outside the alphabet. */
static int byte_of(int32_t code)
{
    if (code < FOR_NUL)
        return character_of((uint8_t)code) == code ? code : -1;
    if (code < FOR_DELETE)
        return code - FOR_NUL;
    if (code < FOR_SOFT_HYPHEN)
        return 0x7F + (code - FOR_DELETE);
    return code == FOR_SOFT_HYPHEN ? SOFT_HYPHEN : -1;
}

void byte_level_spell(struct str bytes, struct buffer *spelling)
{
    size_t done = 0;
    for (size_t i = 0; i < bytes.size; i++) {
        const int32_t code = character_of((uint8_t)bytes.data[i]);
        if (code < 0x80)
            continue;
        if (done < i)
            buffer_append(spelling, str_slice(bytes, done, i));
        unicode_append(spelling, code);
        done = i + 1;
    }
    buffer_append(spelling, str_slice(bytes, done, bytes.size));
}

void byte_level_read(struct str spelling, struct buffer *bytes)
{
    const size_t size_before = bytes->size;
    for (size_t at = 0; at < spelling.size;) {
        const int byte = byte_of(unicode_next(spelling, &at));
        if (byte < 0) {
            buffer_truncate(bytes, size_before);
            buffer_append(bytes, spelling);
            return;
        }
        buffer_append_byte(bytes, (char)byte);
    }
}
