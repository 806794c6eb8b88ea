/* Rewrites the few constructs on which Oniguruma and PCRE2 disagree. */
#include "text/tokenizer/dialect.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/memory.h"

/* PCRE2's own \s takes in U+180E, and its \w leaves out the marks. */
static const struct {
    char letter, negation;
    const char *members;
} classes[] = {
    {'s', 'S', "\\t-\\r\\x{85}\\p{Z}"},
    {'w', 'W', "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}"},
};

struct translation {
    struct str rest;
    struct buffer *output;
    int class_depth;
    struct error *error;
};

static void replace(struct translation *translation, size_t size, struct str replacement)
{
    buffer_append(translation->output, replacement);
    translation->rest = str_slice(translation->rest, size, translation->rest.size);
}

static void copy(struct translation *translation, size_t size)
{
    size = MIN_OF(size, translation->rest.size);
    replace(translation, size, str_slice(translation->rest, 0, size));
}

static void refuse(struct translation *translation, size_t size)
{
    error_set(translation->error, ERROR_UNSUPPORTED,
              "\"%.*s\" is not supported in a regular expression",
              STR_ARGS(str_slice(translation->rest, 0, size)));
}

/* \p{...}. From 10.40 on, a bare script name in PCRE2 also takes in shared punctuation. */
static void translate_property(struct translation *translation)
{
    const size_t close = str_find(translation->rest, STR("}"));
    copy(translation, 3);
    if (close == STR_NOT_FOUND)
        return;
    const size_t name_size = close - 3;
    if (name_size > 2 && PCRE2_MINOR >= 40)
        buffer_append(translation->output, STR("sc="));
    copy(translation, name_size + 1);
}

static void translate_escape(struct translation *translation)
{
    const struct str rest = translation->rest;
    const char letter = rest.data[1];
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        const bool negated = letter == classes[i].negation;
        if (!negated && letter != classes[i].letter)
            continue;
        if (translation->class_depth == 0)
            buffer_format(translation->output, "[%s%s]", negated ? "^" : "", classes[i].members);
        else if (!negated)
            buffer_append(translation->output, str_from(classes[i].members));
        else
            buffer_append(translation->output, str_slice(rest, 0, 2));
        replace(translation, 2, STR(""));
        return;
    }

    if (str_starts_with(rest, STR("\\p{")) || str_starts_with(rest, STR("\\P{"))) {
        translate_property(translation);
    } else if (letter == 'u' && rest.size >= 6) {
        buffer_format(translation->output, "\\x{%.4s}", rest.data + 2);
        replace(translation, 6, STR(""));
    } else if (letter == 'v') {
        replace(translation, 2, STR("\\x0B"));
    } else if (letter != '\0' && strchr("hHVQEC", letter)) {
        refuse(translation, 2);
    } else {
        copy(translation, 2);
    }
}

/* In Oniguruma a class inside a class adds its members. */
static void translate_in_class(struct translation *translation)
{
    const struct str rest = translation->rest;
    if (str_starts_with(rest, STR("&&")) || str_starts_with(rest, STR("[^")) ||
        str_starts_with(rest, STR("[:"))) {
        refuse(translation, 2);
    } else if (rest.data[0] == '[') {
        translation->class_depth++;
        replace(translation, 1, STR(""));
    } else if (rest.data[0] == ']' && --translation->class_depth > 0) {
        replace(translation, 1, STR(""));
    } else {
        copy(translation, 1);
    }
}

static void translate_outside_class(struct translation *translation)
{
    const struct str rest = translation->rest;
    if (rest.data[0] == '[') {
        /* A "]" that comes first is a member. */
        size_t size = str_starts_with(rest, STR("[^")) ? 2 : 1;
        size += size < rest.size && rest.data[size] == ']';
        translation->class_depth = 1;
        copy(translation, size);
    } else if (str_starts_with(rest, STR("(?m"))) {
        replace(translation, 3, STR("(?s"));
    } else if (str_starts_with(rest, STR("{,"))) {
        replace(translation, 2, STR("{0,"));
    } else if (str_starts_with(rest, STR("}+"))) {
        refuse(translation, 2); /* possessive in PCRE2, but a repeat of the repeat in Oniguruma */
    } else {
        copy(translation, 1);
    }
}

bool dialect_translate(struct str source, struct buffer *translated, struct error *error)
{
    struct translation translation = {.rest = source, .output = translated, .error = error};
    while (translation.rest.size > 0 && !error->kind) {
        if (translation.rest.data[0] == '\\' && translation.rest.size > 1)
            translate_escape(&translation);
        else if (translation.class_depth > 0)
            translate_in_class(&translation);
        else
            translate_outside_class(&translation);
    }
    return !error->kind;
}
