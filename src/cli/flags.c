/* Parses a command line against tables of flags. */
#include "cli/flags.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "base/str.h"

struct arguments {
    char **next, **end;
};

/* A flag as it was found on the command line. */
struct mention {
    const struct flag *flag;
    void *field;
    bool negated;
    const char *attached; /* what follows its "=", or NULL */
};

/* "-1", "-" and "- a phrase" are values. */
static bool is_flag(const char *argument)
{
    if (argument[0] != '-' || argument[1] == '\0' || isdigit((unsigned char)argument[1]))
        return false;
    return !memchr(argument, ' ', strcspn(argument, "="));
}

static bool same_name(struct str typed, const char *name)
{
    if (typed.size != strlen(name))
        return false;
    for (size_t i = 0; i < typed.size; i++) {
        if ((typed.data[i] == '_' ? '-' : typed.data[i]) != name[i])
            return false;
    }
    return true;
}

/* `typed` has its dashes, and no value. */
static bool names_flag(struct str typed, const struct flag *flag, bool *negated)
{
    if (!str_starts_with(typed, STR("--")))
        return flag->alias && same_name(str_slice(typed, 1, typed.size), flag->alias);
    if (same_name(str_slice(typed, 2, typed.size), flag->name))
        return true;
    *negated = flag->kind == FLAG_BOOL && typed.size > 5 &&
               same_name(str_slice(typed, 2, 5), "no-") &&
               same_name(str_slice(typed, 5, typed.size), flag->name);
    return *negated;
}

static bool find_flag(const struct command_line *command, const char *argument,
                      struct mention *mention, struct error *error)
{
    static const struct flag model_flag = {"model", .kind = FLAG_TEXT};
    const struct str typed = {argument, strcspn(argument, "=")};
    mention->attached = argument[typed.size] ? argument + typed.size + 1 : NULL;

    for (const struct flag_group *group = command->groups; group && group->title; group++) {
        for (const struct flag *flag = group->flags; flag->name; flag++) {
            if (names_flag(typed, flag, &mention->negated)) {
                mention->flag = flag;
                mention->field = (char *)group->values + flag->offset;
                return true;
            }
        }
    }
    if (!command->model || !names_flag(typed, &model_flag, &mention->negated))
        return error_fail(error, ERROR_MALFORMED, "unknown flag %.*s", STR_ARGS(typed));
    mention->flag = &model_flag;
    mention->field = command->model;
    return true;
}

/* A decimal number with an optional size suffix, which must come to a whole number. */
static bool read_whole(const char *text, double *number)
{
    static const char suffixes[] = "kmgt";
    char *end;
    *number = strtod(text, &end);
    if (end == text || end != text + strspn(text, "+-.0123456789"))
        return false;

    if (*end != '\0') {
        const char *suffix = strchr(suffixes, tolower((unsigned char)*end));
        if (!suffix || end[1] != '\0')
            return false;
        for (const char *step = suffixes; step <= suffix; step++)
            *number *= isupper((unsigned char)*end) ? 1024 : 1000;
        *number = round(*number);
    }
    return *number == floor(*number);
}

static bool read_real(const char *text, double *number)
{
    char *end;
    *number = strtod(text, &end);
    return end != text && *end == '\0' && !isnan(*number);
}

static bool store_number(const struct mention *mention, const char *text, struct error *error)
{
    const struct flag *flag = mention->flag;
    if (flag->allows_auto && (strcmp(text, "auto") == 0 || strcmp(text, "-1") == 0)) {
        *(int *)mention->field = 0;
        return true;
    }

    double number;
    const bool real = flag->kind == FLAG_REAL;
    if (!(real ? read_real(text, &number) : read_whole(text, &number)))
        return error_fail(error, ERROR_MALFORMED, "--%s takes %s%s, not '%s'", flag->name,
                          real ? "a number" : "a whole number such as 512, 8k or 4G",
                          flag->allows_auto ? ", or auto" : "", text);

    const double widest = real ? INFINITY : flag->kind == FLAG_INT ? INT_MAX : 0x1p53;
    const double max = flag->max != 0 ? flag->max : widest;
    if (number < flag->min || number > max)
        return error_fail(error, ERROR_INVALID, "--%s must be at %s %.16g, not %s", flag->name,
                          number > max ? "most" : "least", number > max ? max : flag->min, text);

    if (real)
        *(double *)mention->field = number;
    else if (flag->kind == FLAG_INT)
        *(int *)mention->field = (int)number;
    else
        *(size_t *)mention->field = (size_t)number;
    return true;
}

static bool is_choice(const char *choices, const char *text)
{
    for (;;) {
        const struct str choice = {choices, strcspn(choices, "|")};
        if (str_equal(choice, str_from(text)))
            return true;
        if (choices[choice.size] == '\0')
            return false;
        choices += choice.size + 1;
    }
}

static const char *take_value(struct arguments *rest)
{
    return rest->next < rest->end && !is_flag(*rest->next) ? *rest->next++ : NULL;
}

static bool store_list(const struct mention *mention, const char *first, struct arguments *rest,
                       struct error *error)
{
    struct flag_list *list = mention->field;
    list->count = 0;
    for (const char *text = first; text; text = mention->attached ? NULL : take_value(rest)) {
        if (list->count == FLAG_LIST_CAPACITY)
            return error_fail(error, ERROR_TOO_LARGE, "--%s takes at most %d values",
                              mention->flag->name, FLAG_LIST_CAPACITY);
        list->items[list->count++] = text;
    }
    return true;
}

static bool store(const struct mention *mention, struct arguments *rest, struct error *error)
{
    const struct flag *flag = mention->flag;
    if (flag->kind == FLAG_BOOL) {
        if (mention->attached)
            return error_fail(error, ERROR_MALFORMED, "--%s takes no value; --no-%s turns it off",
                              flag->name, flag->name);
        *(bool *)mention->field = mention->negated == flag->inverted;
        return true;
    }

    const char *text = mention->attached ? mention->attached : take_value(rest);
    if (!text)
        return error_fail(error, ERROR_MALFORMED, "--%s needs a value", flag->name);
    if (flag->kind == FLAG_LIST)
        return store_list(mention, text, rest, error);
    if (flag->kind != FLAG_TEXT)
        return store_number(mention, text, error);

    if (flag->choices && !is_choice(flag->choices, text))
        return error_fail(error, ERROR_INVALID, "--%s must be one of %s, not '%s'", flag->name,
                          flag->choices, text);
    *(const char **)mention->field = text;
    return true;
}

bool flags_parse(const struct command_line *command, int argc, char **argv, struct error *error)
{
    struct arguments rest = {argv, argv + argc};
    while (rest.next < rest.end) {
        const char *argument = *rest.next++;
        if (is_flag(argument)) {
            struct mention mention = {0};
            if (!find_flag(command, argument, &mention, error) || !store(&mention, &rest, error))
                return false;
        } else if (command->model && !*command->model) {
            *command->model = argument;
        } else {
            return error_fail(error, ERROR_MALFORMED, "unexpected argument '%s'", argument);
        }
    }

    if (command->model && !*command->model)
        return error_fail(error, ERROR_MALFORMED,
                          "MODEL is missing: give a folder or a Hugging Face id before the flags");
    return true;
}

void flags_parse_or_exit(const struct command_line *command, int argc, char **argv)
{
    for (int i = 0; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            flags_print_help(command, stdout);
            exit(EXIT_SUCCESS);
        }
    }

    struct error error = {0};
    if (!flags_parse(command, argc, argv, &error)) {
        fprintf(stderr, "samewise %s: %s (see --help)\n", command->name, error.message);
        exit(EXIT_USAGE);
    }
}
