/* Evaluates expressions. */
#include "text/template/interpreter.h"

static struct list evaluate_items(struct run *run, const struct node *node)
{
    struct list list = jinja_new_list(run, node->count);
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = jinja_evaluate(run, node->children[i]);
    return list;
}

static struct value evaluate_dict(struct run *run, const struct node *node)
{
    struct dict *dict = jinja_new_dict(run);
    for (size_t i = 0; i < node->count; i += 2) {
        struct value key = jinja_evaluate(run, node->children[i]);
        jinja_dict_set(run, dict, key, jinja_evaluate(run, node->children[i + 1]));
    }
    return value_dict(dict);
}

static struct value evaluate_slice(struct run *run, const struct node *node, struct value object)
{
    struct value start = jinja_evaluate(run, node->children[1]);
    struct value stop = jinja_evaluate(run, node->children[2]);
    return jinja_slice(run, object, start, stop, jinja_evaluate(run, node->children[3]));
}

/* `a < b < c` is `a < b and b < c`. */
static bool evaluate_comparison(struct run *run, const struct node *node, struct value left)
{
    for (size_t i = 1; i < node->count; i++) {
        const struct node *comparand = node->children[i];
        struct value right = jinja_evaluate(run, comparand->children[0]);
        if (!jinja_compare(run, comparand->operation, left, right))
            return false;
        left = right;
    }
    return true;
}

/* The kinds of node that begin by evaluating their first child. */
static struct value evaluate_operator(struct run *run, const struct node *node, struct value first)
{
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return jinja_attribute(run, first, node->name);
    case NODE_SUBSCRIPT:
        return jinja_subscript(run, first, jinja_evaluate(run, node->children[1]));
    case NODE_SLICE:
        return evaluate_slice(run, node, first);
    case NODE_NOT:
        return value_bool(!jinja_truth(first));
    case NODE_SIGN:
        return jinja_apply_sign(run, node->operation, first);
    case NODE_AND:
        return jinja_truth(first) ? jinja_evaluate(run, node->children[1]) : first;
    case NODE_OR:
        return jinja_truth(first) ? first : jinja_evaluate(run, node->children[1]);
    case NODE_ARITHMETIC:
        return jinja_arithmetic(run, node->operation, first,
                                jinja_evaluate(run, node->children[1]));
    case NODE_COMPARE:
        return value_bool(evaluate_comparison(run, node, first));
    case NODE_CONDITIONAL:
        return jinja_evaluate(run, node->children[jinja_truth(first) ? 1 : 2]);
    default:
        abort();
    }
}

static struct value evaluate_node(struct run *run, const struct node *node)
{
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->constant;
    case NODE_NAME:
        return value_or(*jinja_slot(run, node->place), value_undefined(node->name));
    case NODE_LIST:
        return value_list(evaluate_items(run, node));
    case NODE_TUPLE:
        return value_tuple(evaluate_items(run, node));
    case NODE_DICT:
        return evaluate_dict(run, node);
    case NODE_MACRO:
        return (struct value){VALUE_MACRO, .macro = node, .closure = run->activation};
    case NODE_CALL:
    case NODE_FILTER:
    case NODE_TEST:
        return jinja_evaluate_call(run, node);
    default:
        return evaluate_operator(run, node, jinja_evaluate(run, node->children[0]));
    }
}

struct value jinja_evaluate(struct run *run, const struct node *expression)
{
    int outer_line = run->line;
    run->line = expression->line;
    jinja_enter(run);
    struct value value = evaluate_node(run, expression);
    jinja_leave(run);
    run->line = outer_line;
    return value;
}
