/* Reads a command line as mentions of flags, and stores those of --config and then its own. */
#include "flags/flags.h"

#include <ctype.h>

#include "flags/flags_parts.h"

const struct flag general_flags[] = {
    {"model", FLAG_FIELD(struct general, model), .value_name = "MODEL",
     .help = "Another way to give MODEL"},
    {"config", FLAG_FIELD(struct general, config), .value_name = "FILE",
     .help = "Read flags from a YAML file, such as `port: 8080`; the command line overrides it"},
    {0},
};

struct parser {
    const struct command_line *command;
    char **next, **end;
    known_flags known;
    mentions typed, from_file;
    struct general general;
    struct arena *arena;
};

/* "-1", "-.5", "-" and "- a phrase" are values. */
static bool is_flag(const char *argument)
{
    if (argument[0] != '-' || argument[1] == '\0' || argument[1] == '.' ||
        isdigit((unsigned char)argument[1]))
        return false;
    return !memchr(argument, ' ', strcspn(argument, "="));
}

/* Parts "--name=value". vLLM's -O3 needs no "=". */
static struct str split_flag(const char *argument, const char **attached)
{
    const struct str typed = {argument, argument[1] == 'O' ? strlen("-O") : strcspn(argument, "=")};
    const char *rest = argument + typed.size;
    *attached = *rest ? rest + (*rest == '=') : NULL;
    return typed;
}

static const char *take_value(struct parser *parser)
{
    return parser->next < parser->end && !is_flag(*parser->next) ? *parser->next++ : NULL;
}

static struct text_list list_of_one(struct parser *parser, const char *text)
{
    const char **item = arena_alloc(parser->arena, 1, sizeof *item);
    *item = text;
    return (struct text_list){item, 1};
}

/* `attached` is what followed the flag's "=", or NULL. */
static bool take_values(struct parser *parser, const char *attached, struct mention *mention,
                        struct error *error)
{
    const struct flag *flag = mention->known->flag;
    if (flag->kind == FLAG_BOOL)
        return !attached ||
               error_fail(error, ERROR_MALFORMED, "--%s takes no value; --no-%s turns it off",
                          flag->name, flag->name);

    struct text_list *values = &mention->values;
    *values = (struct text_list){(const char *const *)parser->next};
    while (!attached && (values->count == 0 || flag->kind == FLAG_LIST) && take_value(parser))
        values->count++;
    if (attached || (values->count == 0 && flag->may_be_bare))
        *values = list_of_one(parser, attached ? attached : "");
    return values->count > 0 ||
           error_fail(error, ERROR_MALFORMED, "--%s needs a value", flag->name);
}

/* The mention of the general flag that is stored in `field`, on the command line, or NULL. */
static const struct mention *find_general(const struct parser *parser, const void *field)
{
    for (size_t i = 0; i < parser->typed.count; i++) {
        if (parser->typed.items[i].known->field == field)
            return &parser->typed.items[i];
    }
    return NULL;
}

/* An argument that belongs to no flag stands for --model. */
static bool read_model(struct parser *parser, const char *argument, struct mention *mention,
                       struct error *error)
{
    if (str_starts_with(str_from(argument), STR("--")))
        return error_fail(error, ERROR_MALFORMED,
                          "%.*s and its value must be two arguments, or be joined by =",
                          (int)strcspn(argument, " "), argument);
    if (!parser->command->model || find_general(parser, &parser->general.model))
        return error_fail(error, ERROR_MALFORMED, "unexpected argument '%s'", argument);

    mention->values = list_of_one(parser, argument);
    return flags_look_up(&parser->known, STR("--model"), mention, error);
}

/* What cannot be placed after a secret may be more of it: a second key, or the rest of one. */
static bool hide_if_secret(const struct parser *parser, struct error *error)
{
    const struct flag *last = parser->typed.count ? array_last(&parser->typed).known->flag : NULL;
    if (last && last->secret) {
        *error = (struct error){0};
        error_set(error, ERROR_MALFORMED,
                  "the argument after the value of --%s is no known flag (it is not shown, in case "
                  "it is secret)",
                  last->name);
    }
    return false;
}

static bool read_argument(struct parser *parser, struct error *error)
{
    const char *argument = *parser->next++;
    struct mention mention = {0};
    if (is_flag(argument)) {
        const char *attached;
        const struct str typed = split_flag(argument, &attached);
        if (!flags_look_up(&parser->known, typed, &mention, error))
            return str_starts_with(typed, STR("--")) ? false : hide_if_secret(parser, error);
        if (!take_values(parser, attached, &mention, error))
            return false;
    } else if (!read_model(parser, argument, &mention, error)) {
        return hide_if_secret(parser, error);
    }

    if (mention.known->field == &parser->general.config &&
        find_general(parser, mention.known->field))
        return error_fail(error, ERROR_MALFORMED, "--config may be given only once");
    array_push(&parser->typed, mention);
    return true;
}

static bool blame(const struct mention *mention, struct error *error)
{
    if (mention->place)
        error_prefix(error, "%s", mention->place);
    return false;
}

static bool store_all(const mentions *given, struct flag_storage *storage, struct error *error)
{
    for (size_t i = 0; i < given->count; i++) {
        const struct mention *mention = &given->items[i];
        if (mention->known->rule)
            mention->known->last = mention;
        else if (!flags_store(mention, storage, error))
            return blame(mention, error);
    }
    return true;
}

/* Settles what depends on every mention of a flag. Nothing is logged unless all is well. */
static bool finish(const known_flags *known, struct error *error)
{
    for (size_t i = 0; i < known->count; i++) {
        const struct mention *last = known->items[i].last;
        if (last && !vllm_flags_check(last, error))
            return blame(last, error);
    }
    for (size_t i = 0; i < known->count; i++) {
        flags_finish_dotted(&known->items[i]);
        if (known->items[i].last)
            vllm_flags_log(known->items[i].last);
    }
    return true;
}

static bool parse(struct parser *parser, struct flag_storage *storage, struct error *error)
{
    while (parser->next < parser->end) {
        if (!read_argument(parser, error))
            return false;
    }
    const struct mention *config = find_general(parser, &parser->general.config);
    if (config && !flags_read_config(config->values.items[0], &parser->known, &parser->from_file,
                                     &storage->arena, error))
        return false;

    if (!store_all(&parser->from_file, storage, error) ||
        !store_all(&parser->typed, storage, error))
        return false;

    if (parser->command->model) {
        if (!parser->general.model)
            return error_fail(
                error, ERROR_MALFORMED,
                "MODEL is missing: give a folder or a Hugging Face id before the flags");
        *parser->command->model = parser->general.model;
    }
    return finish(&parser->known, error);
}

static void add_group(known_flags *known, const struct flag *flags, void *values)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        void *field = (char *)values + flag->offset;
        flags_add(known,
                  (struct known_flag){flag, field, !flag->guards && flags_is_unset(flag, field)});
    }
}

bool flags_parse(const struct command_line *command, int argc, char **argv,
                 struct flag_storage *storage, struct error *error)
{
    struct parser parser = {command, argv, argv + argc, .arena = &storage->arena};
    if (command->model)
        add_group(&parser.known, general_flags, &parser.general);
    for (const struct flag_group *group = command->groups; group && group->title; group++)
        add_group(&parser.known, group->flags, group->values);
    if (command->model)
        vllm_flags_add(&parser.known, &storage->arena);

    const bool ok = parse(&parser, storage, error);
    array_free(&parser.known);
    array_free(&parser.typed);
    array_free(&parser.from_file);
    return ok;
}

void flags_free_storage(struct flag_storage *storage)
{
    arena_free(&storage->arena);
    json_decref(storage->objects);
    *storage = (struct flag_storage){0};
}

/* vLLM also takes --help=WORD. */
static bool asks_for_help(const char *argument)
{
    return strcmp(argument, "-h") == 0 ||
           str_equal((struct str){argument, strcspn(argument, "=")}, STR("--help"));
}

void flags_parse_or_exit(const struct command_line *command, int argc, char **argv)
{
    for (int i = 0; i < argc; i++) {
        if (asks_for_help(argv[i])) {
            flags_print_help(command, stdout);
            exit(EXIT_SUCCESS);
        }
    }

    static struct flag_storage storage;
    struct error error = {0};
    if (!flags_parse(command, argc, argv, &storage, &error)) {
        fprintf(stderr, "samewise %s: %s (see --help)\n", command->name, error.message);
        exit(EXIT_USAGE);
    }
}
