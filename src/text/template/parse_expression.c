/* Expressions, from the tightest binding to the loosest. The precedence is Jinja's, not Python's:
 * a sign binds tighter than `**`, which groups to the left, and `~` tighter than `+`. */
#include "text/template/builtin.h"
#include "text/template/parser.h"

enum precedence {
    PRECEDENCE_COMPARE,
    PRECEDENCE_SUM,
    PRECEDENCE_JOIN,
    PRECEDENCE_PRODUCT,
    PRECEDENCE_POWER,
};

static const struct infix {
    const char *word;
    enum precedence precedence;
    enum operation operation;
} infixes[] = {
    {"==", PRECEDENCE_COMPARE, OPERATION_EQUAL},
    {"!=", PRECEDENCE_COMPARE, OPERATION_NOT_EQUAL},
    {"<", PRECEDENCE_COMPARE, OPERATION_LESS},
    {"<=", PRECEDENCE_COMPARE, OPERATION_LESS_OR_EQUAL},
    {">", PRECEDENCE_COMPARE, OPERATION_GREATER},
    {">=", PRECEDENCE_COMPARE, OPERATION_GREATER_OR_EQUAL},
    {"in", PRECEDENCE_COMPARE, OPERATION_IN},
    {"not", PRECEDENCE_COMPARE, OPERATION_NOT_IN},
    {"+", PRECEDENCE_SUM, OPERATION_ADD},
    {"-", PRECEDENCE_SUM, OPERATION_SUBTRACT},
    {"~", PRECEDENCE_JOIN, OPERATION_JOIN},
    {"*", PRECEDENCE_PRODUCT, OPERATION_MULTIPLY},
    {"/", PRECEDENCE_PRODUCT, OPERATION_DIVIDE},
    {"//", PRECEDENCE_PRODUCT, OPERATION_FLOOR_DIVIDE},
    {"%", PRECEDENCE_PRODUCT, OPERATION_MODULO},
    {"**", PRECEDENCE_POWER, OPERATION_POWER},
};

/* A list of constants is built once, not each time that a loop asks `role in ['a', 'b']`. */
static struct node *fold_constants(struct parser *parser, struct node *node)
{
    for (size_t i = 0; i < node->count; i++)
        if (node->children[i]->kind != NODE_CONSTANT)
            return node;

    struct list list = jinja_new_list(parser->run, node->count);
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = node->children[i]->constant;
    return jinja_constant(parser, node->kind == NODE_LIST ? value_list(list) : value_tuple(list));
}

static struct node *parse_literal(struct parser *parser)
{
    struct value value = parser->token++->literal;
    while (value.kind == VALUE_STRING && parser->token->literal.kind == VALUE_STRING)
        value = jinja_concatenate(parser->run, value, parser->token++->literal);
    value.room = NULL; /* threads share a constant, so none may extend it */
    return jinja_constant(parser, value);
}

static struct node *parse_list(struct parser *parser)
{
    struct node *list = jinja_node(parser, NODE_LIST, NULL);
    while (jinja_next_item(parser, list->count, "]"))
        jinja_add_child(parser, list, jinja_parse_expression(parser));
    return fold_constants(parser, list);
}

static struct node *parse_dict(struct parser *parser)
{
    struct node *dict = jinja_node(parser, NODE_DICT, NULL);
    while (jinja_next_item(parser, dict->count, "}")) {
        jinja_add_child(parser, dict, jinja_parse_expression(parser));
        jinja_expect(parser, ":");
        jinja_add_child(parser, dict, jinja_parse_expression(parser));
    }
    return dict;
}

static struct node *parse_parentheses(struct parser *parser)
{
    struct node *node = jinja_sees(parser, ")") ? jinja_node(parser, NODE_TUPLE, NULL)
                                                : jinja_parse_tuple(parser, jinja_parse_expression);
    jinja_expect(parser, ")");
    return node->kind == NODE_TUPLE ? fold_constants(parser, node) : node;
}

static struct node *parse_primary(struct parser *parser)
{
    if (jinja_accept(parser, "true") || jinja_accept(parser, "True"))
        return jinja_constant(parser, value_bool(true));
    if (jinja_accept(parser, "false") || jinja_accept(parser, "False"))
        return jinja_constant(parser, value_bool(false));
    if (jinja_accept(parser, "none") || jinja_accept(parser, "None"))
        return jinja_constant(parser, value_none());
    if (parser->token->kind == TOKEN_NAME)
        return jinja_name(parser, jinja_expect_name(parser));
    if (parser->token->kind == TOKEN_LITERAL)
        return parse_literal(parser);
    if (jinja_accept(parser, "("))
        return parse_parentheses(parser);
    if (jinja_accept(parser, "["))
        return parse_list(parser);
    if (jinja_accept(parser, "{"))
        return parse_dict(parser);
    jinja_unexpected(parser, "an expression");
}

/* Adds what follows a "(" to `call`. */
static struct node *parse_arguments(struct parser *parser, struct node *call)
{
    bool after_keyword = false;
    while (jinja_next_item(parser, call->count - 1, ")")) {
        if (jinja_accept(parser, "*") || jinja_accept(parser, "**"))
            jinja_unsupported(parser->run, "unpacking arguments with * or **");

        const struct token *token = parser->token;
        if (token->kind == TOKEN_NAME && token[1].kind == TOKEN_SYMBOL &&
            str_equal(token[1].text, STR("="))) {
            parser->token += 2;
            struct node *keyword = jinja_node(parser, NODE_KEYWORD, jinja_parse_expression(parser));
            keyword->name = token->text;
            jinja_add_child(parser, call, keyword);
            after_keyword = true;
        } else if (after_keyword) {
            jinja_unexpected(parser, "a named argument");
        } else {
            jinja_add_child(parser, call, jinja_parse_expression(parser));
        }
    }
    return call;
}

static struct node *parse_dot(struct parser *parser, struct node *object)
{
    if (parser->token->literal.kind == VALUE_INT) {
        struct node *subscript = jinja_node(parser, NODE_SUBSCRIPT, object);
        return jinja_add_child(parser, subscript, parse_literal(parser));
    }
    struct node *attribute = jinja_node(parser, NODE_ATTRIBUTE, object);
    attribute->name = jinja_expect_name(parser);
    return attribute;
}

static struct node *parse_bound(struct parser *parser)
{
    if (jinja_sees(parser, ":") || jinja_sees(parser, "]"))
        return jinja_constant(parser, value_none());
    return jinja_parse_expression(parser);
}

static struct node *parse_brackets(struct parser *parser, struct node *object)
{
    struct node *node = jinja_node(parser, NODE_SUBSCRIPT, object);
    jinja_add_child(parser, node, parse_bound(parser));
    if (jinja_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        jinja_add_child(parser, node, parse_bound(parser));
        jinja_accept(parser, ":");
        jinja_add_child(parser, node, parse_bound(parser));
    }
    jinja_expect(parser, "]");
    return node;
}

static struct node *parse_postfix(struct parser *parser)
{
    struct node *node = parse_primary(parser);
    for (;;) {
        if (jinja_accept(parser, "."))
            node = parse_dot(parser, node);
        else if (jinja_accept(parser, "["))
            node = parse_brackets(parser, node);
        else if (jinja_accept(parser, "("))
            node = parse_arguments(parser, jinja_node(parser, NODE_CALL, node));
        else
            return node;
    }
}

static struct node *parse_signed(struct parser *parser)
{
    bool negative = jinja_accept(parser, "-");
    if (!negative && !jinja_accept(parser, "+"))
        return parse_postfix(parser);

    jinja_enter(parser->run);
    struct node *sign = jinja_node(parser, NODE_SIGN, parse_signed(parser));
    sign->operation = negative ? OPERATION_SUBTRACT : OPERATION_ADD;
    jinja_leave(parser->run);
    return sign;
}

struct node *jinja_parse_filter(struct parser *parser, struct node *operand)
{
    struct node *filter = jinja_node(parser, NODE_FILTER, operand);
    filter->name = jinja_expect_name(parser);
    filter->builtin = jinja_find_filter(filter->name);
    return jinja_accept(parser, "(") ? parse_arguments(parser, filter) : filter;
}

/* A test may take one argument without parentheses: `is divisibleby 3`. */
static bool sees_bare_argument(const struct parser *parser)
{
    if (parser->token->kind == TOKEN_NAME)
        return !jinja_sees(parser, "else") && !jinja_sees(parser, "or") &&
               !jinja_sees(parser, "and");
    return parser->token->kind == TOKEN_LITERAL || jinja_sees(parser, "[") ||
           jinja_sees(parser, "{");
}

static struct node *parse_test(struct parser *parser, struct node *operand)
{
    bool negated = jinja_accept(parser, "not");
    struct node *test = jinja_node(parser, NODE_TEST, operand);
    test->name = jinja_expect_name(parser);
    test->builtin = jinja_find_builtin(jinja_tests, test->name);
    if (jinja_accept(parser, "("))
        parse_arguments(parser, test);
    else if (sees_bare_argument(parser))
        jinja_add_child(parser, test, parse_postfix(parser));
    return negated ? jinja_node(parser, NODE_NOT, test) : test;
}

static struct node *parse_filtered(struct parser *parser)
{
    struct node *node = parse_signed(parser);
    for (;;) {
        if (jinja_accept(parser, "|"))
            node = jinja_parse_filter(parser, node);
        else if (jinja_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (jinja_accept(parser, "("))
            node = parse_arguments(parser, jinja_node(parser, NODE_CALL, node));
        else
            return node;
    }
}

static const struct infix *accept_infix(struct parser *parser, enum precedence precedence)
{
    for (size_t i = 0; i < COUNT_OF(infixes); i++)
        if (infixes[i].precedence == precedence && jinja_accept(parser, infixes[i].word))
            return &infixes[i];
    return NULL;
}

static struct node *parse_arithmetic(struct parser *parser, enum precedence precedence)
{
    if (precedence > PRECEDENCE_POWER)
        return parse_filtered(parser);

    jinja_enter(parser->run);
    struct node *node = parse_arithmetic(parser, precedence + 1);
    for (const struct infix *infix; (infix = accept_infix(parser, precedence));) {
        node = jinja_node(parser, NODE_ARITHMETIC, node);
        node->operation = infix->operation;
        jinja_add_child(parser, node, parse_arithmetic(parser, precedence + 1));
    }
    jinja_leave(parser->run);
    return node;
}

static struct node *parse_comparison(struct parser *parser)
{
    struct node *first = parse_arithmetic(parser, PRECEDENCE_SUM);
    struct node *chain = NULL;
    for (const struct infix *infix; (infix = accept_infix(parser, PRECEDENCE_COMPARE));) {
        if (infix->operation == OPERATION_NOT_IN)
            jinja_expect(parser, "in");
        if (!chain)
            chain = jinja_node(parser, NODE_COMPARE, first);

        struct node *operand = parse_arithmetic(parser, PRECEDENCE_SUM);
        struct node *comparand = jinja_node(parser, NODE_COMPARAND, operand);
        comparand->operation = infix->operation;
        jinja_add_child(parser, chain, comparand);
    }
    return chain ? chain : first;
}

static struct node *parse_not(struct parser *parser)
{
    if (!jinja_accept(parser, "not"))
        return parse_comparison(parser);

    jinja_enter(parser->run);
    struct node *node = jinja_node(parser, NODE_NOT, parse_not(parser));
    jinja_leave(parser->run);
    return node;
}

static struct node *parse_and(struct parser *parser)
{
    struct node *node = parse_not(parser);
    while (jinja_accept(parser, "and")) {
        node = jinja_node(parser, NODE_AND, node);
        jinja_add_child(parser, node, parse_not(parser));
    }
    return node;
}

struct node *jinja_parse_or(struct parser *parser)
{
    struct node *node = parse_and(parser);
    while (jinja_accept(parser, "or")) {
        node = jinja_node(parser, NODE_OR, node);
        jinja_add_child(parser, node, parse_and(parser));
    }
    return node;
}

struct node *jinja_parse_expression(struct parser *parser)
{
    jinja_enter(parser->run);
    struct node *node = jinja_parse_or(parser);
    while (jinja_accept(parser, "if")) {
        struct node *conditional = jinja_node(parser, NODE_CONDITIONAL, jinja_parse_or(parser));
        struct node *otherwise = jinja_accept(parser, "else")
                                     ? jinja_parse_expression(parser)
                                     : jinja_constant(parser, value_undefined(STR("else")));
        jinja_add_child(parser, conditional, node);
        node = jinja_add_child(parser, conditional, otherwise);
    }
    jinja_leave(parser->run);
    return node;
}

struct node *jinja_parse_tuple(struct parser *parser, parse_function *parse_item)
{
    struct node *first = parse_item(parser);
    if (!jinja_sees(parser, ","))
        return first;

    struct node *tuple = jinja_node(parser, NODE_TUPLE, first);
    while (jinja_accept(parser, ",") && !jinja_sees(parser, ")") && !jinja_sees(parser, "}}") &&
           !jinja_sees(parser, "%}"))
        jinja_add_child(parser, tuple, parse_item(parser));
    return tuple;
}
