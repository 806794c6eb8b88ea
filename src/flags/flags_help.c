/* Prints a command's --help from its tables of flags. */
#include "base/str.h"
#include "flags/flags_parts.h"

enum {
    HELP_COLUMN = 34,
    LINE_WIDTH = 100,
};

static void describe_syntax(const struct flag *flag, bool on_by_default, struct buffer *text)
{
    static const char *const value_names[] = {
        [FLAG_INT] = "N",     [FLAG_SIZE] = "SIZE", [FLAG_REAL] = "X",
        [FLAG_TEXT] = "TEXT", [FLAG_LIST] = "TEXT", [FLAG_JSON] = "JSON",
    };
    if (flag->alias)
        buffer_format(text, "-%s, ", flag->alias);
    buffer_format(text, "--%s%s", on_by_default ? "[no-]" : "", flag->name);
    if (flag->kind != FLAG_BOOL)
        buffer_format(text, " %s%s", flag->value_name ? flag->value_name : value_names[flag->kind],
                      flag->kind == FLAG_LIST ? "..." : "");
}

static void describe_choices(const char *choices, struct buffer *text)
{
    buffer_append(text, STR(": "));
    for (; *choices; choices++)
        buffer_append(text, *choices == '|' ? STR(", ") : (struct str){choices, 1});
}

static void describe_default(const struct flag *flag, const void *field, struct buffer *text)
{
    if (flag->default_text)
        buffer_format(text, " (default: %s)", flag->default_text);
    else if (flag->kind == FLAG_INT && *(const int *)field)
        buffer_format(text, " (default: %d)", *(const int *)field);
    else if (flag->kind == FLAG_SIZE && *(const size_t *)field)
        buffer_format(text, " (default: %zu)", *(const size_t *)field);
    else if (flag->kind == FLAG_REAL && *(const double *)field != 0)
        buffer_format(text, " (default: %g)", *(const double *)field);
    else if (flag->kind == FLAG_TEXT && !flag->secret && *(const char *const *)field)
        buffer_format(text, " (default: %s)", *(const char *const *)field);
}

/* Two columns; the second wraps at spaces. */
static void print_row(FILE *out, const char *syntax, const char *help)
{
    int column = fprintf(out, "  %s ", syntax);
    for (bool first = true; *help; first = false) {
        const int word = (int)strcspn(help, " ");
        if (first ? column > HELP_COLUMN : column + 1 + word > LINE_WIDTH) {
            fputc('\n', out);
            column = 0;
        }
        const int indent = column < HELP_COLUMN ? HELP_COLUMN - column : 0;
        column += fprintf(out, "%*s %.*s", indent, "", word, help);
        help += word + strspn(help + word, " ");
    }
    fputc('\n', out);
}

static void print_flag(FILE *out, const struct flag *flag, const void *field)
{
    const bool on_by_default = flag->kind == FLAG_BOOL && *(const bool *)field != flag->inverted;
    struct buffer syntax = {0};
    describe_syntax(flag, on_by_default, &syntax);

    struct buffer help = {0};
    buffer_format(&help, "%s", flag->help ? flag->help : "");
    if (flag->choices)
        describe_choices(flag->choices, &help);
    if (on_by_default)
        buffer_append(&help, STR(" (default: on)"));
    else
        describe_default(flag, field, &help);

    print_row(out, syntax.data, help.data);
    buffer_free(&syntax);
    buffer_free(&help);
}

static void print_group(FILE *out, const struct flag_group *group)
{
    fprintf(out, "\n%s:\n", group->title);
    for (const struct flag *flag = group->flags; flag->name; flag++)
        print_flag(out, flag, (const char *)group->values + flag->offset);
}

void flags_print_help(const struct command_line *command, FILE *out)
{
    fprintf(out, "Usage: samewise %s%s [flags]\n\n%s\n", command->name,
            command->model ? " MODEL" : "", command->summary);
    if (command->model) {
        fputs("MODEL is a folder or a Hugging Face id.\n", out);
        print_group(out, &(struct flag_group){"General", general_flags, &(struct general){0}});
    }
    for (const struct flag_group *group = command->groups; group && group->title; group++)
        print_group(out, group);

    fputs("\nA flag may be cut short while it is unambiguous, and --no-FLAG turns a switch off.\n",
          out);
    if (command->model)
        fputs("1k is 1000 and 1K is 1024. JSON also comes by keys: --FLAG.KEY.KEY VALUE.\n"
              "vLLM's other flags are ignored, with a line in the log, where they cannot matter "
              "here,\n"
              "and are otherwise refused by name.\n",
              out);
}
