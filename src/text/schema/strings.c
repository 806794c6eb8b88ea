/* Reads the keywords for strings. */
#include "text/schema/strings.h"

#include "text/grammar/regex.h"
#include "text/schema/formats.h"
#include "text/schema/values.h"

phrase strings_both(struct compiler *compiler, phrase a, phrase b)
{
    if (a == NO_TEXT || b == compiler->any_text || a == b)
        return a;
    if (b == NO_TEXT || a == compiler->any_text)
        return b;
    return phrase_both(compiler->book, a, b);
}

bool strings_are_apart(struct compiler *compiler, phrase a, phrase b)
{
    const phrase both = strings_both(compiler, a, b);
    return both == NO_TEXT || phrase_is_void(compiler->book, both);
}

phrase strings_without(struct compiler *compiler, phrase a, phrase b)
{
    if (b == compiler->any_text || a == b)
        return NO_TEXT;
    if (a == NO_TEXT || b == NO_TEXT)
        return a;
    if (a != compiler->any_text && strings_are_apart(compiler, a, b))
        return a;
    return phrase_except(compiler->book, a, b);
}

bool strings_include(struct compiler *compiler, phrase strings, struct str text)
{
    return strings == compiler->any_text || phrase_matches(compiler->book, strings, text);
}

phrase strings_matching(const struct reading *reading, struct str pattern)
{
    struct compiler *compiler = reading->compiler;
    if (compiler_has_failed(compiler))
        return NO_TEXT;

    const bool is_within = reading->fit == FIT_WITHIN;
    char *key = compiler_alloc(compiler, 2 * pattern.size + 2, 1);
    key[0] = is_within ? '<' : '>';
    str_write_hex(pattern, key + 1);
    phrase *matching = compiler_recall(compiler, key);
    if (matching)
        return *matching;

    matching = compiler_alloc(compiler, 1, sizeof *matching);
    compiler_remember(compiler, key, matching);
    if (compiler_has_failed(compiler))
        return NO_TEXT;

    *matching = (is_within ? regex_within : regex_maybe_within)(compiler->book, pattern);
    if (compiler_has_failed(compiler))
        error_prefix(phrasebook_error(compiler->book), "The schema's `%s` at %s", reading->keyword,
                     term_place(compiler, reading->schema));
    return *matching;
}

static phrase read_lengths(const struct reading *reading)
{
    struct compiler *compiler = reading->compiler;
    const struct extent length = {
        reading_count(reading, "minLength", 0),
        reading_count(reading, "maxLength", INT32_MAX),
    };
    if (extent_is_empty(length))
        return NO_TEXT;
    if (length.least == 0 && length.most == INT32_MAX)
        return compiler->any_text;
    return phrase_repeat(compiler->book, compiler->any_character, length.least,
                         extent_room(length, 0));
}

static phrase read_format(const struct reading *reading, struct str name)
{
    return formats_find(reading->compiler, name, reading->fit);
}

phrase strings_read(const struct reading *reading)
{
    static const struct {
        const char *keyword;
        phrase (*read)(const struct reading *reading, struct str value);
    } readers[] = {{"format", read_format}, {"pattern", strings_matching}};

    struct compiler *compiler = reading->compiler;
    phrase strings = compiler->any_text;
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        const struct reading here = reading_at(reading, readers[i].keyword);
        const json_t *value = reading_value(&here);
        if (json_is_string(value))
            strings = strings_both(compiler, strings, readers[i].read(&here, str_from_json(value)));
        else if (value)
            reading_reject(&here, "must be a string");
    }
    return strings_both(compiler, strings, read_lengths(reading));
}
