/* The `for` statement and its `loop` variable. As in Jinja, the filter of `for x in y if z` sees an
 * item only when the loop needs it, since the body may change what the filter says. */
#include "text/template/interpreter.h"

struct loop {
    struct value source; /* a list or a range */
    size_t source_count;
    size_t index; /* of the current turn */

    const struct node *filter;     /* its scope, or NULL */
    struct activation *activation; /* in which it runs */
    size_t filtered;               /* how many items of the source it has seen */
    struct list accepted;

    struct value last_change; /* what `loop.changed` was last given */
};

static bool passes_filter(struct run *run, const struct loop *loop, struct value item)
{
    struct activation *caller = run->activation;
    run->activation = loop->activation;
    jinja_open_scope(run, loop->filter);
    jinja_assign(run, loop->filter->children[SCOPE_PARAMETERS]->children[0], item);
    bool passes = jinja_truth(jinja_evaluate(run, loop->filter->children[SCOPE_BODY]));
    run->activation = caller;
    return passes;
}

/* The item of turn `index`, or VALUE_MISSING if the loop ends before it. */
static struct value item_of_turn(struct run *run, struct loop *loop, size_t index)
{
    const struct value missing = {VALUE_MISSING};
    if (!loop->filter)
        return index < loop->source_count ? jinja_item_at(loop->source, index) : missing;

    while (index >= loop->accepted.count && loop->filtered < loop->source_count) {
        struct value item = jinja_item_at(loop->source, loop->filtered++);
        if (passes_filter(run, loop, item))
            jinja_push(run, &loop->accepted, item);
    }
    return index < loop->accepted.count ? loop->accepted.items[index] : missing;
}

static int64_t count_turns(struct run *run, struct loop *loop)
{
    item_of_turn(run, loop, SIZE_MAX);
    return (int64_t)(loop->filter ? loop->accepted.count : loop->source_count);
}

static struct loop *start_loop(struct run *run, const struct node *statement, struct value iterable)
{
    struct loop *loop = jinja_alloc(run, 1, sizeof *loop);
    loop->source = iterable.kind == VALUE_RANGE ? iterable : value_list(jinja_items(run, iterable));
    loop->source_count = jinja_length(run, loop->source);
    loop->filter = statement->count > FOR_FILTER ? statement->children[FOR_FILTER] : NULL;
    loop->activation = run->activation;
    return loop;
}

enum flow jinja_execute_for(struct run *run, const struct node *statement)
{
    const struct node *scope = statement->children[FOR_BODY];
    const struct node *parameters = scope->children[SCOPE_PARAMETERS];
    struct value iterable = jinja_evaluate(run, statement->children[FOR_ITERABLE]);
    struct loop *loop = start_loop(run, statement, iterable);
    if (iterable.kind == VALUE_ITERATOR)
        iterable.iterator->in_loop = true;

    /* Jinja runs `else` unless some turn reached the end of the body. */
    bool finished_a_turn = false;
    enum flow flow = FLOW_NEXT;
    for (size_t turn = 0; flow != FLOW_BREAK; turn++) {
        struct value item = item_of_turn(run, loop, turn);
        if (item.kind == VALUE_MISSING)
            break;

        loop->index = turn;
        run->line = statement->line;
        jinja_open_scope(run, scope);
        jinja_assign(run, parameters->children[0], item);
        jinja_assign(run, parameters->children[1], (struct value){VALUE_LOOP, .loop = loop});
        flow = jinja_execute(run, scope->children[SCOPE_BODY]);
        finished_a_turn |= flow == FLOW_NEXT;
    }
    if (iterable.kind == VALUE_ITERATOR)
        iterable.iterator->in_loop = flow == FLOW_BREAK;
    if (finished_a_turn)
        return FLOW_NEXT;

    const struct node *otherwise = statement->children[FOR_ELSE];
    jinja_open_scope(run, otherwise);
    return jinja_execute(run, otherwise->children[SCOPE_BODY]);
}

BUILTIN(cycle)
{
    if (arguments->count == 0)
        jinja_raise(run, "'cycle' needs something to cycle through");
    return arguments->items[self.loop->index % arguments->count];
}

BUILTIN(changed)
{
    struct value change = value_tuple(jinja_copy_list(run, arguments->items, arguments->count));
    bool same = jinja_equal(run, change, self.loop->last_change);
    self.loop->last_change = change;
    return value_bool(!same);
}

static const struct builtin loop_methods[] = {
    {"cycle", cycle, "*"},
    {"changed", changed, "*"},
    {0},
};

static const char loop_fields[] =
    "index0 index first last length revindex0 revindex previtem nextitem depth0 depth";

enum loop_field {
    LOOP_INDEX0,
    LOOP_INDEX,
    LOOP_FIRST,
    LOOP_LAST,
    LOOP_LENGTH,
    LOOP_REVINDEX0,
    LOOP_REVINDEX,
    LOOP_PREVITEM,
    LOOP_NEXTITEM,
    LOOP_DEPTH0,
    LOOP_DEPTH,
};

struct value jinja_loop_attribute(struct run *run, struct value loop, struct str name)
{
    struct loop *state = loop.loop;
    int64_t index = (int64_t)state->index;
    switch (jinja_find_word(loop_fields, name)) {
    case LOOP_INDEX0:
        return value_int(index);
    case LOOP_INDEX:
        return value_int(index + 1);
    case LOOP_FIRST:
        return value_bool(index == 0);
    case LOOP_LAST:
        return value_bool(item_of_turn(run, state, index + 1).kind == VALUE_MISSING);
    case LOOP_LENGTH:
        return value_int(count_turns(run, state));
    case LOOP_REVINDEX0:
        return value_int(count_turns(run, state) - index - 1);
    case LOOP_REVINDEX:
        return value_int(count_turns(run, state) - index);
    case LOOP_PREVITEM:
        return index > 0 ? item_of_turn(run, state, index - 1) : value_undefined(name);
    case LOOP_NEXTITEM:
        return item_of_turn(run, state, index + 1);
    case LOOP_DEPTH0:
        return value_int(0);
    case LOOP_DEPTH:
        return value_int(1);
    default:
        return jinja_bind(run, jinja_find_builtin(loop_methods, name), loop);
    }
}
