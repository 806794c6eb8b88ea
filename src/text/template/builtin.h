/* Filters, tests, methods and global functions. Each family is a table that ends with `{0}`. */
#pragma once

#include "text/template/characters.h"
#include "text/template/value.h"

/* A call's arguments. A builtin with named parameters gets one item for each of them, which is
 * VALUE_MISSING if it was left out, and no keywords. */
struct arguments {
    struct value *items;
    size_t count;
    struct dict keywords;
    int variant; /* the builtin's */
};

/* `self` is the operand of a filter or a test, or the object of a method. */
typedef struct value builtin_function(struct run *run, struct value self,
                                      const struct arguments *arguments);

/* Opens the definition of a builtin_function. */
#define BUILTIN(name)                                                                              \
    static struct value name(struct run *run __attribute__((unused)),                              \
                             struct value self __attribute__((unused)),                            \
                             const struct arguments *arguments __attribute__((unused)))

struct builtin {
    const char *name;
    builtin_function *call; /* NULL for what Jinja or Python has and we do not */
    const char *parameters; /* names and spaces; "-" has no name, and "*" takes anything */
    size_t required;        /* how many of them have no default */
    int variant;            /* tells apart the builtins that share a function */
};

extern const struct builtin jinja_globals[];
extern const struct builtin jinja_tests[];
extern const struct builtin jinja_value_filters[];
extern const struct builtin jinja_text_filters[];
extern const struct builtin jinja_list_filters[];
extern const struct builtin jinja_string_methods[];

/* builtin.c. The searches give NULL if there is none of the name. */

const struct builtin *jinja_find_builtin(const struct builtin *table, struct str name);
const struct builtin *jinja_find_filter(struct str name);

/* The position of `word` among `words`, which spaces part, or STR_NOT_FOUND. */
size_t jinja_find_word(const char *words, struct str word);

struct value jinja_call_builtin(struct run *run, const struct builtin *builtin, struct value self,
                                const struct arguments *given);

/* globals.c. Raises for a name that transformers keeps out of namespaces. */
void jinja_check_namespace_key(struct run *run, struct value key);

/* methods.c. Each gives a method bound to `object`, or VALUE_MISSING if there is none. */
struct value jinja_bind(struct run *run, const struct builtin *method, struct value object);
struct value jinja_method(struct run *run, struct value object, struct str name);

/* string_methods.c. Results are markup if `string` is. */

enum side {
    SIDE_LEFT = 1,
    SIDE_RIGHT = 2,
    SIDE_BOTH = SIDE_LEFT | SIDE_RIGHT,
};

enum line_ends {
    LINE_ENDS_DROPPED,
    LINE_ENDS_KEPT,
};

/* Strips white space unless `characters` is given. */
struct value jinja_strip(struct run *run, struct value string, struct value characters,
                         enum side sides);
struct value jinja_with_case(struct run *run, struct value string, enum letter_case target);
struct list jinja_split_lines(struct run *run, struct value string, enum line_ends ends);

/* Replaces every `old` unless `count` is given. */
struct str jinja_replace(struct run *run, struct str text, struct str old, struct str new,
                         struct value count);

/* filters_text.c. A string as it is, or that many spaces. */
struct str jinja_indentation(struct run *run, struct value width);

/* sort.c. A copy of `items` in the `wanted` order of their `keys`. Ties keep their order. */
struct list jinja_sort(struct run *run, struct list items, struct list keys, enum order wanted);

/* format.c. Python's `format % operand`, and str.format. */
struct value jinja_percent_format(struct run *run, struct value format, struct value operand);
builtin_function jinja_brace_format;

/* json.c */
builtin_function jinja_to_json;
