/* Calls of macros, functions, filters and tests. */
#include "text/template/interpreter.h"

enum {
    USUAL_ARGUMENTS = 4 /* these need no memory of the run's */
};

/* Removes a keyword and gives its value, or VALUE_MISSING. */
static struct value take_keyword(struct run *run, struct dict *keywords, struct str name)
{
    struct value value = jinja_dict_get(run, keywords, value_string(name));
    if (value.kind != VALUE_MISSING)
        jinja_dict_set(run, keywords, value_string(name), (struct value){VALUE_MISSING});
    return value;
}

static struct value take_other_keywords(struct run *run, struct dict *keywords)
{
    struct dict *others = jinja_new_dict(run);
    for (size_t i = 0; i < keywords->count; i++)
        if (keywords->entries[i].value.kind != VALUE_MISSING)
            jinja_dict_set(run, others, keywords->entries[i].key, keywords->entries[i].value);
    keywords->count = 0;
    return value_dict(others);
}

static void bind_parameters(struct run *run, const struct node *macro, struct arguments *arguments)
{
    const struct node *parameters = macro->children[0]->children[SCOPE_PARAMETERS];
    size_t taken = MIN_OF(arguments->count, macro->declared);
    for (size_t i = 0; i < parameters->count; i++) {
        const struct node *parameter = parameters->children[i];
        struct value *slot = jinja_slot(run, parameter->place);
        if (i < macro->declared && i < arguments->count) {
            *slot = arguments->items[i];
        } else if (i < macro->declared || str_equal(parameter->name, STR("caller"))) {
            *slot = take_keyword(run, &arguments->keywords, parameter->name);
        } else if (str_equal(parameter->name, STR("kwargs"))) {
            *slot = take_other_keywords(run, &arguments->keywords);
        } else {
            size_t others = arguments->count - taken;
            *slot = value_tuple(jinja_copy_list(run, arguments->items + taken, others));
            taken += others;
        }
    }

    if (taken < arguments->count)
        jinja_raise(run, "'%.*s' takes at most %zu arguments", STR_ARGS(macro->name), taken);
    for (size_t i = 0; i < arguments->keywords.count; i++)
        if (arguments->keywords.entries[i].value.kind != VALUE_MISSING)
            jinja_raise(run, "'%.*s' got an unexpected argument '%.*s'", STR_ARGS(macro->name),
                        STR_ARGS(arguments->keywords.entries[i].key.text));
}

static struct value call_macro(struct run *run, struct value callee, struct arguments *arguments)
{
    const struct node *scope = callee.macro->children[0];
    struct activation *caller = run->activation;
    run->activation = jinja_activate(run, callee.closure, scope->slot_count);
    jinja_open_scope(run, scope);
    bind_parameters(run, callee.macro, arguments);

    for (size_t i = 0; i < callee.macro->declared; i++) {
        struct value *slot = jinja_slot(run, scope->children[SCOPE_PARAMETERS]->children[i]->place);
        if (slot->kind == VALUE_MISSING)
            *slot = jinja_evaluate(run, scope->children[SCOPE_EXTRA]->children[i]);
    }

    size_t start = run->output->size;
    jinja_execute(run, scope->children[SCOPE_BODY]);
    run->activation = caller;
    return value_string(jinja_take_output(run, start));
}

static struct value call_value(struct run *run, struct value callee, struct arguments *arguments)
{
    if (callee.kind == VALUE_MACRO)
        return call_macro(run, callee, arguments);

    jinja_require_defined(run, callee);
    if (callee.kind != VALUE_FUNCTION)
        jinja_raise(run, "'%s' is not callable", jinja_type_name(callee));
    struct value self = callee.self ? *callee.self : value_none();
    return jinja_call_builtin(run, callee.function, self, arguments);
}

struct value jinja_evaluate_call(struct run *run, const struct node *call)
{
    struct value first = jinja_evaluate(run, call->children[0]);

    struct value few[USUAL_ARGUMENTS];
    struct arguments arguments = {.items = few};
    if (call->count - 1 > USUAL_ARGUMENTS)
        arguments.items = jinja_new_list(run, call->count - 1).items;
    for (size_t i = 1; i < call->count; i++) {
        const struct node *argument = call->children[i];
        if (argument->kind == NODE_KEYWORD)
            jinja_dict_set(run, &arguments.keywords, value_string(argument->name),
                           jinja_evaluate(run, argument->children[0]));
        else
            arguments.items[arguments.count++] = jinja_evaluate(run, argument);
    }

    if (call->kind == NODE_CALL)
        return call_value(run, first, &arguments);
    if (!call->builtin)
        jinja_raise(run, "there is no %s '%.*s'", call->kind == NODE_FILTER ? "filter" : "test",
                    STR_ARGS(call->name));
    return jinja_call_builtin(run, call->builtin, first, &arguments);
}
