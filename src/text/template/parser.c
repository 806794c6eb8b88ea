/* Reading tokens and making nodes. */
#include "text/template/parser.h"

bool jinja_sees(const struct parser *parser, const char *word)
{
    const struct token *token = parser->token;
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) &&
           str_equal(token->text, str_from(word));
}

bool jinja_accept(struct parser *parser, const char *word)
{
    if (!jinja_sees(parser, word))
        return false;
    parser->run->line = parser->token++->line;
    return true;
}

noreturn void jinja_unexpected(struct parser *parser, const char *expected)
{
    const struct token *token = parser->token;
    parser->run->line = token->line;
    if (token->kind == TOKEN_END)
        jinja_syntax_error(parser->run, "expected %s, but the template ends", expected);
    jinja_syntax_error(parser->run, "expected %s, not '%.*s'", expected, STR_ARGS(token->text));
}

void jinja_expect(struct parser *parser, const char *word)
{
    if (!jinja_accept(parser, word))
        jinja_unexpected(parser, arena_format(parser->run->arena, "'%s'", word));
}

struct str jinja_expect_name(struct parser *parser)
{
    if (parser->token->kind != TOKEN_NAME)
        jinja_unexpected(parser, "a name");
    parser->run->line = parser->token->line;
    return parser->token++->text;
}

bool jinja_next_item(struct parser *parser, size_t items_so_far, const char *closer)
{
    if (items_so_far > 0 && !jinja_accept(parser, ",")) {
        jinja_expect(parser, closer);
        return false;
    }
    return !jinja_accept(parser, closer);
}

struct node *jinja_node(struct parser *parser, enum node_kind kind, struct node *child)
{
    struct node *node = jinja_alloc(parser->run, 1, sizeof *node);
    node->kind = kind;
    node->line = parser->run->line;
    return child ? jinja_add_child(parser, node, child) : node;
}

struct node *jinja_constant(struct parser *parser, struct value value)
{
    struct node *node = jinja_node(parser, NODE_CONSTANT, NULL);
    node->constant = value;
    return node;
}

struct node *jinja_name(struct parser *parser, struct str name)
{
    struct node *node = jinja_node(parser, NODE_NAME, NULL);
    node->name = name;
    return node;
}

struct node *jinja_add_child(struct parser *parser, struct node *parent, struct node *child)
{
    parent->children = jinja_grow(parser->run, parent->children, parent->count, sizeof child);
    parent->children[parent->count++] = child;
    return parent;
}
