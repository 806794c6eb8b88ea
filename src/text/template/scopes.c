/* Decides, as Jinja's compiler does, which variable each name means.
 *
 * A loop's body, a macro and a block each have a scope; an `if` has none. A scope that assigns to a
 * name gets its own variable, which starts as a copy of the enclosing one: that is why a `set` in a
 * loop is forgotten after each turn. A scope is read whole before those inside it. */
#include "text/template/syntax.h"

struct scope {
    struct run *run;
    struct node *node;
    const struct scope *parent;
    struct dict *context; /* names from outside, to their slots in the outermost activation */
    struct node *owner;   /* the scope whose activation holds our variables */
    int level;            /* of that activation; the context's is 0 */
    struct dict slots;    /* by name */
    int branches;         /* how many conditions enclose the node being read */
    struct node **inner;  /* scopes and macros to read afterwards */
    size_t inner_count;
};

static bool find_place(const struct scope *scope, struct str name, struct place *place)
{
    for (const struct scope *outer = scope; outer; outer = outer->parent) {
        struct value slot = jinja_dict_get(scope->run, &outer->slots, value_string(name));
        if (slot.kind != VALUE_MISSING) {
            *place = (struct place){scope->level - outer->level, slot.integer};
            return true;
        }
    }
    return false;
}

static struct place place_in_context(const struct scope *scope, struct str name)
{
    struct value next = value_int((int64_t)scope->context->count);
    struct value key = value_string(name);
    struct value slot = value_or(jinja_dict_get(scope->run, scope->context, key), next);
    jinja_dict_set(scope->run, scope->context, key, slot);
    return (struct place){scope->level, slot.integer};
}

/* Adds a variable that starts as a copy of `source`, or unset if that is NULL. */
static struct place declare(struct scope *scope, struct str name, const struct place *source)
{
    struct variable variable = {.slot = scope->owner->slot_count++, .inherits = source != NULL};
    if (source)
        variable.source = *source;

    struct node *node = scope->node;
    node->variables =
        jinja_grow(scope->run, node->variables, node->variable_count, sizeof variable);
    node->variables[node->variable_count++] = variable;
    jinja_dict_set(scope->run, &scope->slots, value_string(name), value_int(variable.slot));
    return (struct place){.slot = variable.slot};
}

static struct place place_to_read(struct scope *scope, struct str name)
{
    struct place place;
    if (find_place(scope, name, &place))
        return place;
    place = place_in_context(scope, name);
    return declare(scope, name, &place);
}

static struct place place_to_write(struct scope *scope, struct str name)
{
    struct value slot = jinja_dict_get(scope->run, &scope->slots, value_string(name));
    if (slot.kind != VALUE_MISSING)
        return (struct place){.slot = slot.integer};

    struct place outer;
    if (find_place(scope, name, &outer))
        return declare(scope, name, &outer);

    /* An assignment that is sure to happen hides the caller's variable from the scope's start. */
    return scope->branches > 0 ? place_to_read(scope, name) : declare(scope, name, NULL);
}

static void read_target(struct scope *scope, struct node *target)
{
    if (target->kind == NODE_NAME)
        target->place = place_to_write(scope, target->name);
    else if (target->kind == NODE_ATTRIBUTE)
        target->children[0]->place = place_to_read(scope, target->children[0]->name);
    else
        for (size_t i = 0; i < target->count; i++)
            read_target(scope, target->children[i]);
}

static void read_parameter(struct scope *scope, struct node *target)
{
    if (target->kind == NODE_NAME)
        target->place = declare(scope, target->name, NULL);
    for (size_t i = 0; i < target->count; i++)
        read_parameter(scope, target->children[i]);
}

static void read_node(struct scope *scope, struct node *node)
{
    struct run *run = scope->run;
    run->line = node->line;
    if (node->kind == NODE_SCOPE || node->kind == NODE_MACRO) {
        scope->inner = jinja_grow(run, scope->inner, scope->inner_count, sizeof node);
        scope->inner[scope->inner_count++] = node;
        return;
    }
    if (node->kind == NODE_NAME)
        node->place = place_to_read(scope, node->name);

    /* Under a condition, Jinja minds an unknown filter or test only when it is reached. */
    if ((node->kind == NODE_FILTER || node->kind == NODE_TEST) && !node->builtin &&
        scope->branches == 0)
        jinja_syntax_error(run, "there is no %s '%.*s'",
                           node->kind == NODE_FILTER ? "filter" : "test", STR_ARGS(node->name));

    bool branches = node->kind == NODE_IF || node->kind == NODE_CONDITIONAL;
    bool assigns = node->kind == NODE_SET || node->kind == NODE_BLOCK;
    jinja_enter(run);
    scope->branches += branches;
    for (size_t i = 0; i < node->count; i++) {
        if (assigns && i == 1)
            read_target(scope, node->children[i]);
        else
            read_node(scope, node->children[i]);
    }
    scope->branches -= branches;
    jinja_leave(run);
}

static void read_scope(struct scope *scope)
{
    struct node *node = scope->node;
    jinja_enter(scope->run);
    read_parameter(scope, node->children[SCOPE_PARAMETERS]);

    /* A macro's defaults are evaluated before its body; a block's filters, after. */
    bool has_extra = node->count > SCOPE_EXTRA;
    if (has_extra && node == scope->owner)
        read_node(scope, node->children[SCOPE_EXTRA]);
    read_node(scope, node->children[SCOPE_BODY]);
    if (has_extra && node != scope->owner)
        read_node(scope, node->children[SCOPE_EXTRA]);

    for (size_t i = 0; i < scope->inner_count; i++) {
        bool is_macro = scope->inner[i]->kind == NODE_MACRO;
        struct node *inner = is_macro ? scope->inner[i]->children[0] : scope->inner[i];
        read_scope(&(struct scope){
            .run = scope->run,
            .node = inner,
            .parent = scope,
            .context = scope->context,
            .owner = is_macro ? inner : scope->owner,
            .level = scope->level + is_macro,
        });
    }
    jinja_leave(scope->run);
}

struct dict *jinja_resolve_names(struct run *run, struct node *root)
{
    struct dict *context = jinja_new_dict(run);
    read_scope(
        &(struct scope){.run = run, .node = root, .context = context, .owner = root, .level = 1});
    return context;
}
