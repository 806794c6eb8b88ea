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

/* The reference classes characters by Unicode 8. These ranges hold the marks, punctuation and
 * format characters of Unicode 9 to 15, and none that were such before. */
static const struct range newer[] = {
    {0x061D, 0x061D},   {0x07FD, 0x07FD},   {0x0890, 0x08E2},   {0x09FD, 0x09FE},
    {0x0A76, 0x0A76},   {0x0AFA, 0x0AFF},   {0x0B55, 0x0B55},   {0x0C04, 0x0C3C},
    {0x0C77, 0x0C77},   {0x0C84, 0x0C84},   {0x0D00, 0x0D00},   {0x0D3B, 0x0D3C},
    {0x0D81, 0x0D81},   {0x0EBA, 0x0EBA},   {0x0ECE, 0x0ECE},   {0x180F, 0x1886},
    {0x1ABF, 0x1ACE},   {0x1B7D, 0x1B7E},   {0x1DF6, 0x1DFB},   {0x2E43, 0x2E5D},
    {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},   {0xA9BD, 0xA9BD},
    {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111CF, 0x111CF},
    {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x11438, 0x1145E}, {0x11660, 0x1166C},
    {0x116B9, 0x116B9}, {0x1182F, 0x11FFF}, {0x12FF1, 0x13455}, {0x16E97, 0x16F4F},
    {0x16FE2, 0x16FE4}, {0x1CF00, 0x1CF46}, {0x1E000, 0x1E4EF}, {0x1E944, 0x1E95F},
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

/* The character's category, as far as it differs in the reference for the classes below. */
static utf8proc_category_t category_of(int32_t code)
{
    if (code == 0x166D || code == 0x111C9)
        return UTF8PROC_CATEGORY_PO;
    if (code == 0x1734)
        return UTF8PROC_CATEGORY_MN;
    const utf8proc_category_t category = utf8proc_category(code);
    const bool letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
    return !letter && in_ranges(code, newer, COUNT_OF(newer)) ? UTF8PROC_CATEGORY_CN : category;
}

static bool is_dropped(int32_t code)
{
    const utf8proc_category_t category = category_of(code);
    if (category == UTF8PROC_CATEGORY_CC)
        return code != '\t' && code != '\n' && code != '\r';
    return category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO || code == 0xFFFD;
}

static bool is_accent(int32_t code)
{
    return category_of(code) == UTF8PROC_CATEGORY_MN;
}

bool bert_is_punctuation(int32_t code)
{
    if (code < 0x80)
        return (code >= '!' && code <= '/') || (code >= ':' && code <= '@') ||
               (code >= '[' && code <= '`') || (code >= '{' && code <= '~');
    const utf8proc_category_t category = category_of(code);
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
