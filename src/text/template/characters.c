/* Python's classes of characters and its changes of case, from utf8proc's tables. */
#include "text/template/characters.h"

#include <utf8proc.h>

enum {
    CAPITAL_I_WITH_DOT = 0x130,
    CAPITAL_SIGMA = 0x3a3,
    FINAL_SIGMA = 0x3c2,
    REPLACEMENT_CHARACTER = 0xfffd,
};

static bool is_continuation(char byte)
{
    return (byte & 0xc0) == 0x80;
}

size_t jinja_next_character(struct str text, size_t at)
{
    do
        at++;
    while (at < text.size && is_continuation(text.data[at]));
    return at;
}

size_t jinja_previous_character(struct str text, size_t at)
{
    do
        at--;
    while (at > 0 && is_continuation(text.data[at]));
    return at;
}

size_t jinja_count_characters(struct str text)
{
    size_t count = text.size > 0;
    for (size_t i = 1; i < text.size; i++)
        count += !is_continuation(text.data[i]);
    return count;
}

int32_t jinja_character_at(struct str text, size_t at)
{
    utf8proc_int32_t code;
    utf8proc_iterate((const utf8proc_uint8_t *)text.data + at, text.size - at, &code);
    return code < 0 ? REPLACEMENT_CHARACTER : code;
}

void jinja_write_character(struct run *run, int32_t code)
{
    utf8proc_uint8_t bytes[4];
    size_t size = utf8proc_encode_char(code, bytes);
    jinja_write(run, (struct str){(const char *)bytes, size});
}

static bool in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

bool jinja_is_space(int32_t code)
{
    if (code < 0x80)
        return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
    return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool jinja_is_letter(int32_t code)
{
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool jinja_is_printable(int32_t code)
{
    return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

size_t jinja_skip_space(struct str text, size_t at)
{
    while (at < text.size && jinja_is_space(jinja_character_at(text, at)))
        at = jinja_next_character(text, at);
    return at;
}

size_t jinja_skip_space_back(struct str text, size_t end)
{
    while (end > 0) {
        size_t last = jinja_previous_character(text, end);
        if (!jinja_is_space(jinja_character_at(text, last)))
            break;
        end = last;
    }
    return end;
}

static bool is_lower(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    bool ordinal_indicator = code == 0xaa || code == 0xba;
    return category == UTF8PROC_CATEGORY_LL || ordinal_indicator ||
           (category != UTF8PROC_CATEGORY_LT && utf8proc_toupper(code) != code);
}

static bool is_upper(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_LU ||
           (category != UTF8PROC_CATEGORY_LT && utf8proc_tolower(code) != code);
}

static bool is_cased(int32_t code)
{
    return is_lower(code) || is_upper(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_LT;
}

static bool is_case_ignorable(int32_t code)
{
    static const int32_t within_words[] = {'\'', '.', ':', 0xb7, 0x387, 0x2018, 0x2019};
    for (size_t i = 0; i < COUNT_OF(within_words); i++)
        if (code == within_words[i])
            return true;

    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK;
}

/* Unicode's Final_Sigma condition: a cased letter comes before the one at `at`, and none after. */
static bool ends_word(struct str text, size_t at)
{
    size_t before = at;
    do {
        if (before == 0)
            return false;
        before = jinja_previous_character(text, before);
    } while (is_case_ignorable(jinja_character_at(text, before)));

    size_t after = jinja_next_character(text, at);
    while (after < text.size && is_case_ignorable(jinja_character_at(text, after)))
        after = jinja_next_character(text, after);

    return is_cased(jinja_character_at(text, before)) &&
           (after == text.size || !is_cased(jinja_character_at(text, after)));
}

static void write_lower(struct run *run, struct str text, size_t at)
{
    int32_t code = jinja_character_at(text, at);
    if (code == CAPITAL_I_WITH_DOT)
        jinja_write(run, STR("i\xcc\x87"));
    else if (code == CAPITAL_SIGMA && ends_word(text, at))
        jinja_write_character(run, FINAL_SIGMA);
    else
        jinja_write_character(run, utf8proc_tolower(code));
}

/* The letters whose capital is several letters (ß, the ligatures) are those that fold to several.
 */
static void write_capital(struct run *run, int32_t code, enum letter_case target)
{
    utf8proc_int32_t folded[4];
    int boundary = 0;
    utf8proc_ssize_t count =
        utf8proc_decompose_char(code, folded, COUNT_OF(folded), UTF8PROC_CASEFOLD, &boundary);
    if (count <= 1 || is_upper(code)) {
        bool upper = target == CASE_UPPER;
        jinja_write_character(run, upper ? utf8proc_toupper(code) : utf8proc_totitle(code));
        return;
    }

    bool irregular_title = code == 0x149 || (code >= 0x1f80 && code <= 0x1fff);
    if (target != CASE_UPPER && irregular_title)
        jinja_unsupported(run, "the title case of U+%04X", (unsigned)code);
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        bool capital = i == 0 || target == CASE_UPPER;
        jinja_write_character(run, capital ? utf8proc_toupper(folded[i]) : folded[i]);
    }
}

void jinja_write_in_case(struct run *run, struct str text, enum letter_case target)
{
    bool in_word = false;
    for (size_t at = 0; at < text.size; at = jinja_next_character(text, at)) {
        int32_t code = jinja_character_at(text, at);
        if (target == CASE_UPPER || (target == CASE_CAPITALIZE && at == 0) ||
            (target == CASE_TITLE && !in_word))
            write_capital(run, code, target);
        else
            write_lower(run, text, at);
        in_word = target == CASE_TITLE && is_cased(code);
    }
}

struct str jinja_change_case(struct run *run, struct str text, enum letter_case target)
{
    size_t start = run->output->size;
    jinja_write_in_case(run, text, target);
    return jinja_take_output(run, start);
}

bool jinja_is_in_case(struct run *run, struct str text, enum letter_case target)
{
    bool any = false;
    jinja_spend(run, text.size);
    for (size_t at = 0; at < text.size; at = jinja_next_character(text, at)) {
        int32_t code = jinja_character_at(text, at);
        if (target == CASE_LOWER ? is_lower(code) : is_upper(code))
            any = true;
        else if (is_cased(code))
            return false;
    }
    return any;
}
