/* Statements. Each parser starts after its tag's name and stops before its last "%}". */
#include "text/template/parser.h"

static struct node *parse_statements(struct parser *parser);

/* Ends the opening tag, then reads up to the name of the tag that closes or divides the block. */
static struct node *parse_body(struct parser *parser)
{
    jinja_accept(parser, ":");
    jinja_expect(parser, "%}");
    return parse_statements(parser);
}

static struct node *parse_body_until(struct parser *parser, const char *end)
{
    struct node *body = parse_body(parser);
    jinja_expect(parser, end);
    return body;
}

/* A body that Jinja makes a function of, so that `break` cannot leave it. */
static struct node *parse_function_body(struct parser *parser, const char *end)
{
    bool in_loop = parser->in_loop;
    parser->in_loop = false;
    struct node *body = parse_body_until(parser, end);
    parser->in_loop = in_loop;
    return body;
}

static struct node *new_tuple(struct parser *parser, struct node *first)
{
    return jinja_node(parser, NODE_TUPLE, first);
}

static struct node *new_scope(struct parser *parser, struct node *parameters, struct node *body)
{
    return jinja_add_child(parser, jinja_node(parser, NODE_SCOPE, parameters), body);
}

static struct node *parse_variable(struct parser *parser)
{
    static const char *const constants[] = {"true", "True", "false", "False", "none", "None"};
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (jinja_sees(parser, constants[i]))
            jinja_unexpected(parser, "a variable");
    return jinja_name(parser, jinja_expect_name(parser));
}

static struct node *parse_target(struct parser *parser)
{
    if (parser->in_loop && jinja_sees(parser, "loop"))
        jinja_unexpected(parser, "a variable of the template's own");
    if (!jinja_accept(parser, "("))
        return parse_variable(parser);

    jinja_enter(parser->run);
    struct node *target = jinja_parse_tuple(parser, parse_target);
    jinja_expect(parser, ")");
    jinja_leave(parser->run);
    return target;
}

/* Only `set` can assign to an attribute of a namespace. */
static struct node *parse_set_target(struct parser *parser)
{
    struct node *target = parse_target(parser);
    if (target->kind == NODE_NAME && jinja_accept(parser, ".")) {
        target = jinja_node(parser, NODE_ATTRIBUTE, target);
        target->name = jinja_expect_name(parser);
    }
    return target;
}

static struct node *parse_if(struct parser *parser)
{
    struct node *node = jinja_node(parser, NODE_IF, NULL);
    do {
        jinja_add_child(parser, node, jinja_parse_tuple(parser, jinja_parse_or));
        jinja_add_child(parser, node, parse_body(parser));
    } while (jinja_accept(parser, "elif"));

    if (jinja_accept(parser, "else"))
        jinja_add_child(parser, node, parse_body(parser));
    jinja_expect(parser, "endif");
    return node;
}

static struct node *parse_for(struct parser *parser)
{
    struct node *node = jinja_node(parser, NODE_FOR, NULL);
    struct parser at_target = *parser;
    struct node *parameters = new_tuple(parser, jinja_parse_tuple(parser, parse_target));
    jinja_add_child(parser, parameters, jinja_name(parser, STR("loop")));
    jinja_expect(parser, "in");
    jinja_add_child(parser, node, jinja_parse_tuple(parser, jinja_parse_or));

    /* The filter has its own copy of the target, since it may run ahead of the body. */
    struct node *filter = NULL;
    if (jinja_accept(parser, "if")) {
        struct node *target = new_tuple(parser, jinja_parse_tuple(&at_target, parse_target));
        filter = new_scope(parser, target, jinja_parse_expression(parser));
    }
    if (jinja_accept(parser, "recursive"))
        jinja_unsupported(parser->run, "a recursive loop");

    parser->in_loop = true;
    jinja_add_child(parser, node, new_scope(parser, parameters, parse_body(parser)));
    parser->in_loop = at_target.in_loop;

    struct node *otherwise =
        jinja_accept(parser, "else") ? parse_body(parser) : jinja_node(parser, NODE_BODY, NULL);
    jinja_expect(parser, "endfor");
    jinja_add_child(parser, node, new_scope(parser, new_tuple(parser, NULL), otherwise));
    return filter ? jinja_add_child(parser, node, filter) : node;
}

/* The name by which the filters of a block get its text. No template can spell it. */
static struct node *block_text(struct parser *parser)
{
    return jinja_name(parser, STR("(text)"));
}

static struct node *parse_block(struct parser *parser, struct node *result, const char *end)
{
    struct node *block = jinja_node(parser, NODE_BLOCK, NULL);
    while (jinja_accept(parser, "|"))
        result = jinja_parse_filter(parser, result);

    struct node *parameters = new_tuple(parser, block_text(parser));
    struct node *scope = new_scope(parser, parameters, parse_body_until(parser, end));
    return jinja_add_child(parser, block, jinja_add_child(parser, scope, result));
}

static struct node *parse_filter_block(struct parser *parser)
{
    return parse_block(parser, jinja_parse_filter(parser, block_text(parser)), "endfilter");
}

static struct node *parse_set(struct parser *parser)
{
    struct node *target = jinja_parse_tuple(parser, parse_set_target);
    struct node *node;
    if (jinja_accept(parser, "="))
        node = jinja_node(parser, NODE_SET, jinja_parse_tuple(parser, jinja_parse_expression));
    else
        node = parse_block(parser, block_text(parser), "endset");
    return jinja_add_child(parser, node, target);
}

static struct node *parse_with(struct parser *parser)
{
    struct node *targets = new_tuple(parser, NULL);
    struct node *values = new_tuple(parser, NULL);
    while (!jinja_sees(parser, "%}")) {
        if (targets->count > 0)
            jinja_expect(parser, ",");
        jinja_add_child(parser, targets, jinja_parse_tuple(parser, parse_target));
        jinja_expect(parser, "=");
        jinja_add_child(parser, values, jinja_parse_expression(parser));
    }

    struct node *node = jinja_node(parser, NODE_WITH, values);
    struct node *body = parse_body_until(parser, "endwith");
    return jinja_add_child(parser, node, new_scope(parser, targets, body));
}

/* transformers marks the assistant's text with this tag for training. Here it is just a scope. */
static struct node *parse_generation(struct parser *parser)
{
    struct node *node = jinja_node(parser, NODE_WITH, new_tuple(parser, NULL));
    struct node *body = parse_function_body(parser, "endgeneration");
    return jinja_add_child(parser, node, new_scope(parser, new_tuple(parser, NULL), body));
}

static bool mentions(struct run *run, const struct node *node, struct str name)
{
    bool found = node->kind == NODE_NAME && str_equal(node->name, name);
    jinja_enter(run);
    for (size_t i = 0; !found && i < node->count; i++)
        found = mentions(run, node->children[i], name);
    jinja_leave(run);
    return found;
}

struct signature {
    struct node *parameters, *defaults; /* tuples of one length */
};

static struct signature parse_signature(struct parser *parser)
{
    struct signature signature = {new_tuple(parser, NULL), new_tuple(parser, NULL)};
    if (!jinja_accept(parser, "("))
        return signature;

    bool after_default = false;
    while (jinja_next_item(parser, signature.parameters->count, ")")) {
        struct node *parameter = parse_variable(parser);
        struct node *fallback;
        if (after_default || jinja_sees(parser, "=")) {
            jinja_expect(parser, "=");
            fallback = jinja_parse_expression(parser);
            after_default = true;
        } else {
            fallback = jinja_constant(parser, value_undefined(parameter->name));
        }
        jinja_add_child(parser, signature.parameters, parameter);
        jinja_add_child(parser, signature.defaults, fallback);
    }
    return signature;
}

/* A macro takes `caller`, `varargs` and `kwargs` only if its body uses them. */
static struct node *parse_macro_body(struct parser *parser, struct str name,
                                     struct signature signature, const char *end)
{
    static const char *const implicit[] = {"caller", "varargs", "kwargs"};
    struct node *macro = jinja_node(parser, NODE_MACRO, NULL);
    struct node *body = parse_function_body(parser, end);
    macro->name = name;
    macro->declared = signature.parameters->count;
    for (size_t i = 0; i < COUNT_OF(implicit); i++) {
        struct str word = str_from(implicit[i]);
        if (mentions(parser->run, body, word) && !mentions(parser->run, signature.parameters, word))
            jinja_add_child(parser, signature.parameters, jinja_name(parser, word));
    }

    struct node *scope = new_scope(parser, signature.parameters, body);
    return jinja_add_child(parser, macro, jinja_add_child(parser, scope, signature.defaults));
}

static struct node *parse_macro(struct parser *parser)
{
    struct node *target = parse_variable(parser);
    if (!jinja_sees(parser, "("))
        jinja_unexpected(parser, "'('");
    struct node *macro =
        parse_macro_body(parser, target->name, parse_signature(parser), "endmacro");
    return jinja_add_child(parser, jinja_node(parser, NODE_SET, macro), target);
}

static struct node *parse_call_block(struct parser *parser)
{
    struct signature signature = parse_signature(parser);
    struct node *call = jinja_parse_expression(parser);
    if (call->kind != NODE_CALL)
        jinja_syntax_error(parser->run, "'call' needs a call");

    struct node *macro = parse_macro_body(parser, STR("caller"), signature, "endcall");
    struct node *caller = jinja_node(parser, NODE_KEYWORD, macro);
    caller->name = macro->name;
    return jinja_node(parser, NODE_OUTPUT, jinja_add_child(parser, call, caller));
}

static struct node *parse_jump(struct parser *parser)
{
    struct str word = parser->token[-1].text;
    if (!parser->in_loop)
        jinja_syntax_error(parser->run, "'%.*s' outside a loop", STR_ARGS(word));
    return jinja_node(parser, str_equal(word, STR("break")) ? NODE_BREAK : NODE_CONTINUE, NULL);
}

static struct node *refuse_tag(struct parser *parser)
{
    jinja_unsupported(parser->run, "the tag '%.*s'", STR_ARGS(parser->token[-1].text));
}

static const struct {
    const char *name;
    parse_function *parse;
} tags[] = {
    {"if", parse_if},           {"for", parse_for},
    {"set", parse_set},         {"macro", parse_macro},
    {"call", parse_call_block}, {"filter", parse_filter_block},
    {"with", parse_with},       {"generation", parse_generation},
    {"break", parse_jump},      {"continue", parse_jump},
    {"autoescape", refuse_tag}, {"block", refuse_tag},
    {"extends", refuse_tag},    {"from", refuse_tag},
    {"import", refuse_tag},     {"include", refuse_tag},
    {"print", refuse_tag},
};

/* NULL at the end, and after the "{%" of a tag that opens nothing: that is for the caller. */
static struct node *parse_statement(struct parser *parser)
{
    if (parser->token->kind == TOKEN_TEXT) {
        parser->run->line = parser->token->line;
        struct node *text = jinja_constant(parser, value_string(parser->token++->text));
        return jinja_node(parser, NODE_OUTPUT, text);
    }

    if (jinja_accept(parser, "{{")) {
        struct node *output = jinja_node(parser, NODE_OUTPUT, NULL);
        jinja_add_child(parser, output, jinja_parse_tuple(parser, jinja_parse_expression));
        jinja_expect(parser, "}}");
        return output;
    }

    if (!jinja_accept(parser, "{%"))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        if (jinja_accept(parser, tags[i].name)) {
            struct node *node = tags[i].parse(parser);
            jinja_expect(parser, "%}");
            return node;
        }
    }
    if (parser->token->kind != TOKEN_NAME)
        jinja_unexpected(parser, "the name of a tag");
    return NULL;
}

static struct node *parse_statements(struct parser *parser)
{
    struct node *body = jinja_node(parser, NODE_BODY, NULL);
    jinja_enter(parser->run);
    for (struct node *statement; (statement = parse_statement(parser));)
        jinja_add_child(parser, body, statement);
    jinja_leave(parser->run);
    return body;
}

struct node *jinja_parse(struct run *run, const struct token *tokens)
{
    struct parser parser = {.run = run, .token = tokens};
    run->line = 1;
    struct node *body = parse_statements(&parser);
    if (parser.token->kind != TOKEN_END)
        jinja_syntax_error(run, "unexpected tag '%.*s'", STR_ARGS(parser.token->text));
    return new_scope(&parser, new_tuple(&parser, NULL), body);
}
