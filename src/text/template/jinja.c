/* The interpreter's entry points, where a failed run comes back to. */
#include "text/template/jinja.h"

#include "text/template/builtin.h"
#include "text/template/interpreter.h"
#include "text/template/lexer.h"

enum {
    MAX_SOURCE_SIZE = 1 << 20
};

const struct jinja_limits jinja_default_limits = {
    .steps = 200000000,
    .memory = 1 << 30,
    .output = 256 << 20,
    .depth = 1000,
};

static bool try_compile(struct run *run, struct str source, struct jinja_template *template)
{
    if (setjmp(run->failure))
        return false;

    struct node *root = jinja_parse(run, jinja_lex(run, source));
    template->context = jinja_resolve_names(run, root);
    template->root = root;
    return true;
}

struct jinja_template *jinja_compile(struct str source, struct error *error)
{
    if (source.size > MAX_SOURCE_SIZE) {
        error_set(error, ERROR_TOO_LARGE, "the template is larger than 1 MiB");
        return NULL;
    }

    struct jinja_template *template = memory_alloc(1, sizeof *template);
    struct buffer scratch = {0};
    struct run run = {
        .arena = &template->arena,
        .output = &scratch,
        .limits = jinja_default_limits,
        .line = 1,
        .error = error,
    };
    bool ok = try_compile(&run, source, template);
    buffer_free(&scratch);
    if (ok)
        return template;
    jinja_free(template);
    return NULL;
}

void jinja_free(struct jinja_template *template)
{
    if (!template)
        return;
    arena_free(&template->arena);
    free(template);
}

static bool is_named(const struct node *node, struct str name)
{
    while (node->kind == NODE_FILTER || node->kind == NODE_SLICE)
        node = node->children[0];
    if (node->kind != NODE_SUBSCRIPT)
        return str_equal(node->name, name);

    const struct node *key = node->children[1];
    return key->kind == NODE_CONSTANT && key->constant.kind == VALUE_STRING &&
           str_equal(key->constant.text, name);
}

/* Compiling has bounded the depth of the tree. */
static bool has_loop_over(const struct node *node, struct str name)
{
    bool found = node->kind == NODE_FOR && is_named(node->children[FOR_ITERABLE], name);
    for (size_t i = 0; !found && i < node->count; i++)
        found = has_loop_over(node->children[i], name);
    return found;
}

bool jinja_loops_over(const struct jinja_template *template, struct str name)
{
    return has_loop_over(template->root, name);
}

/* The outermost activation: the variables and global functions that the template names. */
static struct activation *load_context(struct run *run, const struct dict *names, json_t *variables)
{
    struct activation *context = jinja_activate(run, NULL, names->count);
    for (size_t i = 0; i < names->count; i++) {
        struct str name = names->entries[i].key.text;
        json_t *variable = json_object_get(variables, arena_copy(run->arena, name).data);
        const struct builtin *function = jinja_find_builtin(jinja_globals, name);
        if (variable)
            context->slots[i] = jinja_from_json(run, variable);
        else if (function)
            context->slots[i] = (struct value){VALUE_FUNCTION, .function = function};
    }
    return context;
}

static bool try_render(struct run *run, const struct jinja_template *template, json_t *variables)
{
    if (setjmp(run->failure))
        return false;

    const struct node *root = template->root;
    struct activation *context = load_context(run, template->context, variables);
    run->activation = jinja_activate(run, context, root->slot_count);
    jinja_open_scope(run, root);
    jinja_execute(run, root->children[SCOPE_BODY]);
    return true;
}

bool jinja_render(const struct jinja_template *template, json_t *variables,
                  const struct jinja_limits *limits, struct buffer *output, struct error *error)
{
    struct arena arena = {0};
    struct run run = {
        .arena = &arena,
        .output = output,
        .limits = *limits,
        .line = 1,
        .error = error,
    };
    size_t start = output->size;
    bool ok = try_render(&run, template, variables);
    if (!ok)
        buffer_truncate(output, start);
    arena_free(&arena);
    return ok;
}
