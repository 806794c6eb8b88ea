/* Runs statements. */
#include "text/template/interpreter.h"

struct activation *jinja_activate(struct run *run, struct activation *outer, size_t slot_count)
{
    struct activation *activation =
        jinja_alloc(run, 1, sizeof *activation + slot_count * sizeof(struct value));
    activation->outer = outer;
    return activation;
}

void jinja_open_scope(struct run *run, const struct node *scope)
{
    jinja_spend(run, 1 + scope->variable_count / 4);
    for (size_t i = 0; i < scope->variable_count; i++) {
        const struct variable *variable = &scope->variables[i];
        run->activation->slots[variable->slot] =
            variable->inherits ? *jinja_slot(run, variable->source) : (struct value){VALUE_MISSING};
    }
}

static void assign_attribute(struct run *run, const struct node *target, struct value value)
{
    struct value object = *jinja_slot(run, target->children[0]->place);
    if (object.kind != VALUE_NAMESPACE)
        jinja_raise(run, "cannot set an attribute of '%.*s', which is not a namespace",
                    STR_ARGS(target->children[0]->name));
    jinja_check_namespace_key(run, value_string(target->name));
    jinja_dict_set(run, object.dict, value_string(target->name), value);
}

static void unpack(struct run *run, const struct node *targets, struct value value)
{
    struct list items = jinja_items(run, value);
    if (items.count != targets->count)
        jinja_raise(run, "cannot unpack %zu values into %zu names", items.count, targets->count);

    jinja_enter(run);
    for (size_t i = 0; i < items.count; i++)
        jinja_assign(run, targets->children[i], items.items[i]);
    jinja_leave(run);
}

void jinja_assign(struct run *run, const struct node *target, struct value value)
{
    if (target->kind == NODE_NAME)
        *jinja_slot(run, target->place) = value;
    else if (target->kind == NODE_ATTRIBUTE)
        assign_attribute(run, target, value);
    else
        unpack(run, target, value);
}

static enum flow execute_body(struct run *run, const struct node *body)
{
    enum flow flow = FLOW_NEXT;
    for (size_t i = 0; i < body->count && flow == FLOW_NEXT; i++)
        flow = jinja_execute(run, body->children[i]);
    return flow;
}

static enum flow execute_if(struct run *run, const struct node *node)
{
    size_t i = 0;
    for (; i + 1 < node->count; i += 2)
        if (jinja_truth(jinja_evaluate(run, node->children[i])))
            return execute_body(run, node->children[i + 1]);
    return i < node->count ? execute_body(run, node->children[i]) : FLOW_NEXT;
}

/* {% set %} and {% filter %} around a body. A jump out of the body drops its text. */
static enum flow execute_block(struct run *run, const struct node *node)
{
    const struct node *scope = node->children[0];
    size_t start = run->output->size;
    jinja_open_scope(run, scope);
    enum flow flow = execute_body(run, scope->children[SCOPE_BODY]);
    struct value text = value_string(jinja_take_output(run, start));
    if (flow != FLOW_NEXT)
        return flow;

    jinja_assign(run, scope->children[SCOPE_PARAMETERS]->children[0], text);
    struct value result = jinja_evaluate(run, scope->children[SCOPE_EXTRA]);
    if (node->count > 1)
        jinja_assign(run, node->children[1], result);
    else
        jinja_write(run, jinja_as_text(run, result));
    return FLOW_NEXT;
}

static enum flow execute_with(struct run *run, const struct node *node)
{
    const struct node *scope = node->children[1];
    struct value values = jinja_evaluate(run, node->children[0]);
    jinja_open_scope(run, scope);
    unpack(run, scope->children[SCOPE_PARAMETERS], values);
    return execute_body(run, scope->children[SCOPE_BODY]);
}

static enum flow execute_statement(struct run *run, const struct node *node)
{
    switch (node->kind) {
    case NODE_OUTPUT:
        jinja_write_str(run, jinja_evaluate(run, node->children[0]));
        return FLOW_NEXT;
    case NODE_SET:
        jinja_assign(run, node->children[1], jinja_evaluate(run, node->children[0]));
        return FLOW_NEXT;
    case NODE_IF:
        return execute_if(run, node);
    case NODE_FOR:
        return jinja_execute_for(run, node);
    case NODE_BLOCK:
        return execute_block(run, node);
    case NODE_WITH:
        return execute_with(run, node);
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    default:
        return execute_body(run, node);
    }
}

enum flow jinja_execute(struct run *run, const struct node *statement)
{
    run->line = statement->line;
    jinja_enter(run);
    enum flow flow = execute_statement(run, statement);
    jinja_leave(run);
    return flow;
}
