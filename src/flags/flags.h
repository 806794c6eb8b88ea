/* The command line of a subcommand, parsed from tables that also give its --help.
 *
 *     static const struct flag flags[] = {
 *         {"port", FLAG_FIELD(struct options, port), .max = 65535, .help = "Port to listen on"},
 *         {0},
 *     };
 *
 * The syntax is vLLM's, and docs/flags.md describes it. A field keeps its value unless its flag is
 * given, and --help shows that value as the default unless it is zero. */
#pragma once

#include <jansson.h>
#include <stddef.h>
#include <stdio.h>

#include "base/arena.h"

enum {
    EXIT_USAGE = 2, /* the exit status for a command line that cannot be used */
};

enum flag_kind {
    FLAG_BOOL, /* bool: --flag or --no-flag */
    FLAG_INT,  /* int: 1k is 1000 and 1K is 1024, and likewise m, g and t */
    FLAG_SIZE, /* size_t: the same */
    FLAG_REAL, /* double: also "inf" */
    FLAG_TEXT, /* const char * */
    FLAG_LIST, /* struct text_list */
    FLAG_JSON, /* json_t *: an object, given whole or as --flag.key.key VALUE */
};

/* Binds a flag to a member of a struct, whose type decides the flag's kind. */
/* clang-format off */
#define FLAG_FIELD(type, member)                                                                   \
    .offset = offsetof(type, member),                                                              \
    .kind = _Generic(((type *)0)->member,                                                          \
        bool: FLAG_BOOL, int: FLAG_INT, size_t: FLAG_SIZE, double: FLAG_REAL,                      \
        const char *: FLAG_TEXT, struct text_list: FLAG_LIST, json_t *: FLAG_JSON)
/* clang-format on */

struct flag {
    const char *name; /* without the leading dashes; NULL ends a table */
    size_t offset;
    enum flag_kind kind;
    const char *help;         /* a phrase, with no full stop */
    const char *alias;        /* a short form without its dash: "q", "tp" */
    const char *value_name;   /* for --help; by default N, SIZE, X, TEXT or JSON */
    const char *default_text; /* for --help, in place of the field's value */
    const char *choices;      /* FLAG_TEXT: the only values allowed, as "auto|dummy" */
    double min, max;          /* numbers: the range, ends included; a `max` of 0 is no limit */
    bool allows_auto;         /* FLAG_INT: "auto" and -1 store 0 */
    bool inverted;            /* FLAG_BOOL: the field is true for --no-flag */
    bool guards;              /* leaving it out opens the server, so a blank value is an error */
    bool may_be_bare;         /* given with no value, it is as if it were not given */
    bool secret;              /* messages repeat neither its value nor a stray word after it */
};

struct flag_group {
    const char *title; /* a heading in --help; NULL ends a list of groups */
    const struct flag *flags;
    void *values; /* the struct that the flags' fields belong to */
};

struct command_line {
    const char *name;    /* "serve", "bench limits" */
    const char *summary; /* a sentence for --help */
    const struct flag_group *groups;
    /* If set, the command needs a MODEL, or --model, which is stored here. It then also takes
     * --config, and those of vllm_flags.c that its groups do not name. */
    const char **model;
};

/* Owns the JSON and the text that fields point to, apart from what is in argv. Starts as `{0}`. */
struct flag_storage {
    struct arena arena;
    json_t *objects;
};

void flags_free_storage(struct flag_storage *storage);

/* Parses the arguments that follow the command's name. Errors name the flag at fault. */
bool flags_parse(const struct command_line *command, int argc, char **argv,
                 struct flag_storage *storage, struct error *error);

void flags_print_help(const struct command_line *command, FILE *out);

/* The same as flags_parse, but prints the help and exits for -h or --help, and prints the error
 * and exits with EXIT_USAGE for a bad command line. The values last as long as the process, like
 * argv, and nobody frees them. */
void flags_parse_or_exit(const struct command_line *command, int argc, char **argv);
