/* What the parsers of expressions and of statements share. */
#pragma once

#include "text/template/lexer.h"
#include "text/template/syntax.h"

struct parser {
    struct run *run;
    const struct token *token; /* the next one */
    bool in_loop;
};

/* `word` is a name or a symbol. */
bool jinja_sees(const struct parser *parser, const char *word);
bool jinja_accept(struct parser *parser, const char *word);
void jinja_expect(struct parser *parser, const char *word);
struct str jinja_expect_name(struct parser *parser);
noreturn void jinja_unexpected(struct parser *parser, const char *expected);

/* Steps to the next item of a list with commas, or past `closer`. */
bool jinja_next_item(struct parser *parser, size_t items_so_far, const char *closer);

/* A node on the current line, with `child` unless that is NULL. */
struct node *jinja_node(struct parser *parser, enum node_kind kind, struct node *child);
struct node *jinja_constant(struct parser *parser, struct value value);
struct node *jinja_name(struct parser *parser, struct str name);

/* Returns `parent`. */
struct node *jinja_add_child(struct parser *parser, struct node *parent, struct node *child);

/* parse_expression.c */

typedef struct node *parse_function(struct parser *parser);

struct node *jinja_parse_expression(struct parser *parser);

/* An expression that stops at `if`. */
struct node *jinja_parse_or(struct parser *parser);

/* One item, or a tuple of them if a comma follows. */
struct node *jinja_parse_tuple(struct parser *parser, parse_function *parse_item);

/* A filter's name and arguments. */
struct node *jinja_parse_filter(struct parser *parser, struct node *operand);
