/* Each step copies the text in stretches, between the few characters that it changes. */
#include "text/tokenizer/bert_text.h"

#include <utf8proc.h>

#include "base/memory.h"
#include "text/tokenizer/unicode.h"

struct range {
    int32_t first, last;
};

static const struct range chinese[] = {
    {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
    {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F},
};

/* `ranges` are in order. */
static bool in_ranges(int32_t code, const struct range *ranges, size_t count)
{
    for (size_t i = 0; i < count && code >= ranges[i].first; i++) {
        if (code <= ranges[i].last)
            return true;
    }
    return false;
}

static bool is_dropped(int32_t code)
{
    const utf8proc_category_t category = utf8proc_category(code);
    if (category == UTF8PROC_CATEGORY_CC)
        return code != '\t' && code != '\n' && code != '\r';
    return category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO || code == 0xFFFD;
}

static bool is_accent(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_MN;
}

bool bert_is_punctuation(int32_t code)
{
    if (code < 0x80)
        return (code >= '!' && code <= '/') || (code >= ':' && code <= '@') ||
               (code >= '[' && code <= '`') || (code >= '{' && code <= '~');
    const utf8proc_category_t category = utf8proc_category(code);
    return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

void bert_clean(struct str text, struct buffer *output)
{
    size_t done = 0;
    for (size_t at = 0; at < text.size;) {
        if (text.data[at] >= ' ' && text.data[at] <= '~') {
            at++;
            continue;
        }
        const size_t start = at;
        const int32_t code = unicode_next(text, &at);
        const bool dropped = is_dropped(code);
        if (!dropped && !unicode_is_space(code))
            continue;
        buffer_append(output, str_slice(text, done, start));
        if (!dropped)
            buffer_append_byte(output, ' ');
        done = at;
    }
    buffer_append(output, str_slice(text, done, text.size));
}

void bert_space_chinese(struct str text, struct buffer *output)
{
    size_t done = 0;
    for (size_t at = 0; (at = unicode_skip_ascii(text, at)) < text.size;) {
        const size_t start = at;
        if (!in_ranges(unicode_next(text, &at), chinese, COUNT_OF(chinese)))
            continue;
        buffer_append(output, str_slice(text, done, start));
        buffer_append_byte(output, ' ');
        buffer_append(output, str_slice(text, start, at));
        buffer_append_byte(output, ' ');
        done = at;
    }
    buffer_append(output, str_slice(text, done, text.size));
}

void bert_strip_accents(struct str text, struct buffer *output)
{
    struct buffer decomposed = {0};
    unicode_normalize(text, (struct unicode_form){0}, &decomposed);
    text = buffer_str(&decomposed);

    size_t done = 0;
    for (size_t at = 0; (at = unicode_skip_ascii(text, at)) < text.size;) {
        const size_t start = at;
        if (!is_accent(unicode_next(text, &at)))
            continue;
        buffer_append(output, str_slice(text, done, start));
        done = at;
    }
    buffer_append(output, str_slice(text, done, text.size));
    buffer_free(&decomposed);
}
