/* The types of YAML 1.1's plain scalars, which libyaml leaves to its caller. */
#include <regex.h>

#include "base/memory.h"
#include "flags/yaml_file.h"

static bool is_number(const char *text)
{
    static const char pattern[] =
        "^([-+]?(0b[01_]+|0x[0-9a-fA-F_]+|0[0-7_]*|[1-9][0-9_]*(:[0-5]?[0-9])*"
        "|[0-9][0-9_]*(\\.[0-9_]*([eE][-+][0-9]+)?|(:[0-5]?[0-9])+\\.[0-9_]*))"
        "|\\.[0-9][0-9_]*([eE][-+][0-9]+)?)$";
    if (!strchr("-+.0123456789", text[0]))
        return false;

    regex_t regex;
    if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        memory_exhausted();
    const bool matches = regexec(&regex, text, 0, NULL, 0) == 0;
    regfree(&regex);
    return matches;
}

/* `digits` has no sign and no underscores. Colons part the digits of base 60. NULL if too large. */
static json_t *read_real(char *digits, int sign)
{
    double number = strtod(digits, &digits);
    while (*digits == ':')
        number = 60 * number + strtod(digits + 1, &digits);
    return json_real(sign * number);
}

static json_t *read_integer(char *digits, int sign)
{
    const bool binary = str_starts_with(str_from(digits), STR("0b"));
    unsigned long long number = strtoull(binary ? digits + 2 : digits, &digits, binary ? 2 : 0);
    while (*digits == ':' && number <= INT64_MAX / 60)
        number = 60 * number + strtoull(digits + 1, &digits, 10);
    return *digits || number > INT64_MAX ? NULL : json_integer(sign * (json_int_t)number);
}

static json_t *read_number(const char *text)
{
    char *digits = memory_alloc(strlen(text) + 1, 1);
    size_t size = 0;
    for (const char *next = text + strspn(text, "-+"); *next; next++) {
        if (*next != '_')
            digits[size++] = *next;
    }
    json_t *number = (strchr(text, '.') ? read_real : read_integer)(digits, *text == '-' ? -1 : 1);
    free(digits);
    return number;
}

json_t *yaml_resolve(const char *text)
{
    const struct str word = str_from(text);
    if (str_is_among(word, STR("|~|null|Null|NULL")))
        return json_null();
    if (str_is_among(word, STR("true|True|TRUE|yes|Yes|YES|on|On|ON")))
        return json_true();
    if (str_is_among(word, STR("false|False|FALSE|no|No|NO|off|Off|OFF")))
        return json_false();
    json_t *number = is_number(text) ? read_number(text) : NULL;
    return number ? number : json_string(text);
}

const char *yaml_spell(const json_t *value, struct arena *arena)
{
    if (json_is_string(value))
        return arena_copy(arena, str_from(json_string_value(value))).data;

    /* 0.9 should not read 0.90000000000000002. */
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    if (!json_is_real(value) || strtod(text, NULL) != json_real_value(value)) {
        free(text);
        text = json_dumps(value, JSON_ENCODE_ANY);
    }
    const char *copy = arena_copy(arena, str_from(text)).data;
    free(text);
    return copy;
}
