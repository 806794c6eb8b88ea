/* Character classes and normalization forms, over utf8proc's tables. */
#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include "base/array.h"

size_t unicode_skip_ascii(struct str text, size_t offset)
{
    for (uint64_t eight; offset + sizeof eight <= text.size; offset += sizeof eight) {
        memcpy(&eight, text.data + offset, sizeof eight);
        if (eight & 0x8080808080808080u)
            break;
    }
    while (offset < text.size && unicode_is_ascii(text.data[offset]))
        offset++;
    return offset;
}

int32_t unicode_next(struct str text, size_t *offset)
{
    const uint8_t *bytes = (const uint8_t *)text.data + *offset;
    const size_t width = unicode_width((char)bytes[0]);
    *offset += width;

    int32_t code = width == 1 ? bytes[0] : bytes[0] & (0x7F >> width);
    for (size_t i = 1; i < width; i++)
        code = code << 6 | (bytes[i] & 0x3F);
    return code;
}

int32_t unicode_previous(struct str text, size_t *offset)
{
    do
        --*offset;
    while (unicode_is_continuation(text.data[*offset]));
    size_t start = *offset;
    return unicode_next(text, &start);
}

void unicode_append(struct buffer *text, int32_t code)
{
    utf8proc_uint8_t bytes[4];
    const size_t size = (size_t)utf8proc_encode_char(code, bytes);
    buffer_append(text, (struct str){(const char *)bytes, size});
}

size_t unicode_valid_prefix(struct str bytes)
{
    const utf8proc_uint8_t *data = (const utf8proc_uint8_t *)bytes.data;
    size_t at = 0;
    while ((at = unicode_skip_ascii(bytes, at)) < bytes.size) {
        utf8proc_int32_t code;
        const utf8proc_ssize_t width = utf8proc_iterate(data + at, bytes.size - at, &code);
        if (width < 0)
            break;
        at += (size_t)width;
    }
    return at;
}

static bool in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last)
{
    const utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

bool unicode_is_mark(int32_t code)
{
    return in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool unicode_is_word(int32_t code)
{
    const bool joiner = code == 0x200C || code == 0x200D;
    return joiner || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_PC;
}

bool unicode_is_space(int32_t code)
{
    if (code < 0x80)
        return code == ' ' || (code >= '\t' && code <= '\r');
    return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

struct str unicode_trim_start(struct str text)
{
    size_t start = 0;
    for (size_t at = 0; at < text.size && unicode_is_space(unicode_next(text, &at));)
        start = at;
    return str_slice(text, start, text.size);
}

struct str unicode_trim_end(struct str text)
{
    size_t end = text.size;
    for (size_t at = end; at > 0 && unicode_is_space(unicode_previous(text, &at));)
        end = at;
    return str_slice(text, 0, end);
}

static int combining_class(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

static int compare_keys(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* A stable sort by combining class. utf8proc's own is quadratic in the number of marks. */
static void sort_marks(int32_t *marks, size_t count)
{
    enum {
        CODE_BITS = 21,
        CLASS_SHIFT = 56
    };
    uint64_t *keys = memory_alloc(count, sizeof *keys);
    for (size_t i = 0; i < count; i++)
        keys[i] = (uint64_t)combining_class(marks[i]) << CLASS_SHIFT | i << CODE_BITS | marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        marks[i] = (int32_t)(keys[i] & ((1u << CODE_BITS) - 1));
    free(keys);
}

static void decompose(struct str text, utf8proc_option_t options, int_array *codes)
{
    enum {
        LONGEST_DECOMPOSITION = 18
    };
    codes->count = 0;
    for (size_t at = 0; at < text.size;) {
        array_reserve(codes, codes->count + LONGEST_DECOMPOSITION);
        codes->count +=
            utf8proc_decompose_char(unicode_next(text, &at), codes->items + codes->count,
                                    LONGEST_DECOMPOSITION, options, NULL);
    }

    for (size_t start = 0, end; start < codes->count; start = end + 1) {
        for (end = start; end < codes->count && combining_class(codes->items[end]) != 0;)
            end++;
        if (end - start > 1)
            sort_marks(codes->items + start, end - start);
    }
}

static size_t find_ascii(struct str text, size_t at)
{
    while (at < text.size && !unicode_is_ascii(text.data[at]))
        at++;
    return at;
}

void unicode_normalize(struct str text, struct unicode_form form, struct buffer *normalized)
{
    const utf8proc_option_t options = UTF8PROC_STABLE |
                                      (form.compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                                      (form.compatibility ? UTF8PROC_COMPAT : 0);
    int_array codes = {0};
    for (size_t done = 0, end; done < text.size; done = end) {
        /* ASCII stays as it is, but the last of a run may combine with what follows. */
        const size_t ascii_end = unicode_skip_ascii(text, done);
        const size_t start = ascii_end > done ? ascii_end - 1 : done;
        end = find_ascii(text, ascii_end);
        buffer_append(normalized, str_slice(text, done, start));

        decompose(str_slice(text, start, end), options, &codes);
        const utf8proc_ssize_t count = utf8proc_normalize_utf32(codes.items, codes.count, options);
        for (utf8proc_ssize_t i = 0; i < count; i++)
            unicode_append(normalized, codes.items[i]);
    }
    array_free(&codes);
}
