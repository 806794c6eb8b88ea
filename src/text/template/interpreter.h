/* What the parts that walk the tree share. */
#pragma once

#include "text/template/builtin.h"
#include "text/template/syntax.h"

/* The variables of one call of a macro, of the template, or of the context around it. */
struct activation {
    struct activation *outer; /* where the macro was defined */
    struct value slots[];
};

/* How a statement ended. */
enum flow {
    FLOW_NEXT,
    FLOW_BREAK,
    FLOW_CONTINUE,
};

static inline struct value *jinja_slot(struct run *run, struct place place)
{
    struct activation *activation = run->activation;
    for (int i = 0; i < place.hops; i++)
        activation = activation->outer;
    return &activation->slots[place.slot];
}

/* execute.c */

struct activation *jinja_activate(struct run *run, struct activation *outer, size_t slot_count);

/* Gives the scope's variables their first values. Its parameters are left unset. */
void jinja_open_scope(struct run *run, const struct node *scope);
void jinja_assign(struct run *run, const struct node *target, struct value value);
enum flow jinja_execute(struct run *run, const struct node *statement);

/* loop.c */

enum flow jinja_execute_for(struct run *run, const struct node *statement);

/* `loop.index` and the like, or VALUE_MISSING. */
struct value jinja_loop_attribute(struct run *run, struct value loop, struct str name);

/* evaluate.c */

struct value jinja_evaluate(struct run *run, const struct node *expression);

/* call.c. Evaluates a NODE_CALL, NODE_FILTER or NODE_TEST. */
struct value jinja_evaluate_call(struct run *run, const struct node *call);

/* operators.c */

struct value jinja_arithmetic(struct run *run, enum operation operation, struct value a,
                              struct value b);
struct value jinja_apply_sign(struct run *run, enum operation sign, struct value operand);
bool jinja_compare(struct run *run, enum operation operation, struct value a, struct value b);
