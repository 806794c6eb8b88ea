/* A Jinja interpreter that behaves as jinja2 does when transformers sets it up for chat templates.
 *
 * Source goes through the lexer, the parser and scopes.c to a tree, which execute.c and evaluate.c
 * walk. What is not implemented is an ERROR_UNSUPPORTED, never a different output. Errors begin
 * with their line. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

/* Never changes once compiled; any thread may render it. */
struct jinja_template {
    struct arena arena;
    const struct node *root;    /* a NODE_SCOPE */
    const struct dict *context; /* each name that comes from outside, to its slot */
};

/* What one rendering may use. Passing a limit is an ERROR_TOO_LARGE. */
struct jinja_limits {
    size_t steps;  /* a step is one node of the tree, one item of a list, or 16 bytes of text */
    size_t memory; /* bytes of values */
    size_t output; /* bytes of text */
    int depth;     /* nested statements, expressions, calls and data together */
};

extern const struct jinja_limits jinja_default_limits;

struct jinja_template *jinja_compile(struct str source, struct error *error);
void jinja_free(struct jinja_template *template);

/* Whether some loop runs over a variable, attribute or item of this name, or a part of it. */
bool jinja_loops_over(const struct jinja_template *template, struct str name);

/* Appends to `output`, or leaves it as it was. `variables` is an object, and is only read. */
bool jinja_render(const struct jinja_template *template, json_t *variables,
                  const struct jinja_limits *limits, struct buffer *output, struct error *error);
