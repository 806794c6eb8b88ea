/* The tree of a template. */
#pragma once

#include "text/template/value.h"

/* Each kind with its children, which are in the order that Jinja meets their names. */
enum node_kind {
    NODE_CONSTANT,
    NODE_NAME,
    NODE_LIST,        /* items... */
    NODE_TUPLE,       /* items... */
    NODE_DICT,        /* key, value, key, value... */
    NODE_ATTRIBUTE,   /* object */
    NODE_SUBSCRIPT,   /* object, key */
    NODE_SLICE,       /* object, start, stop, step */
    NODE_CALL,        /* callee, arguments... */
    NODE_FILTER,      /* operand, arguments... */
    NODE_TEST,        /* operand, arguments... */
    NODE_KEYWORD,     /* value: a named argument */
    NODE_NOT,         /* operand */
    NODE_SIGN,        /* operand */
    NODE_AND,         /* left, right */
    NODE_OR,          /* left, right */
    NODE_ARITHMETIC,  /* left, right */
    NODE_COMPARE,     /* first operand, NODE_COMPARAND... */
    NODE_COMPARAND,   /* operand */
    NODE_CONDITIONAL, /* condition, value if true, value if false */
    NODE_MACRO,       /* scope: parameters, body, defaults; the statement is a NODE_SET of this */

    NODE_BODY,   /* statements... */
    NODE_OUTPUT, /* value */
    NODE_IF,     /* condition, body, condition, body..., and perhaps the body of `else` */
    NODE_FOR,    /* see below */
    NODE_SET,    /* value, target */
    NODE_BLOCK,  /* scope: (the text), body, result; then the target, or none for {% filter %} */
    NODE_WITH,   /* tuple of values, scope: targets, body */
    NODE_BREAK,
    NODE_CONTINUE,

    NODE_SCOPE, /* see below */
};

enum {
    SCOPE_PARAMETERS, /* a tuple of the targets that are bound on entry */
    SCOPE_BODY,
    SCOPE_EXTRA, /* if its owner has one */
};

enum {
    FOR_ITERABLE,
    FOR_BODY,   /* scope: (target, loop), body */
    FOR_ELSE,   /* scope: (), body */
    FOR_FILTER, /* if there is one; scope: (target), condition */
};

enum operation {
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_FLOOR_DIVIDE,
    OPERATION_MODULO,
    OPERATION_POWER,
    OPERATION_JOIN,
    OPERATION_EQUAL,
    OPERATION_NOT_EQUAL,
    OPERATION_LESS,
    OPERATION_LESS_OR_EQUAL,
    OPERATION_GREATER,
    OPERATION_GREATER_OR_EQUAL,
    OPERATION_IN,
    OPERATION_NOT_IN,
};

/* Where a variable lives: a slot of the activation that is `hops` macros further out. */
struct place {
    int hops;
    size_t slot;
};

/* A variable of a scope. On entry it is a copy of `source` if it inherits, and otherwise unset. */
struct variable {
    size_t slot;
    bool inherits;
    struct place source;
};

struct node {
    enum node_kind kind;
    int line;
    struct node **children;
    size_t count;
    struct str name; /* of a variable, attribute, filter, test, keyword or macro */
    union {
        struct value constant;
        struct place place;
        enum operation operation;
        const struct builtin *builtin; /* NULL if Jinja has none of the name */
        struct {                       /* a macro */
            size_t declared;           /* how many parameters come before the implicit ones */
        };
        struct { /* a scope */
            struct variable *variables;
            size_t variable_count;
            size_t slot_count; /* of the activation, if it is a macro's or the template's */
        };
    };
};

struct token;

/* parse_statement.c. Gives the template's scope. */
struct node *jinja_parse(struct run *run, const struct token *tokens);

/* scopes.c. Gives every name its place, and returns those that come from outside, in slot order. */
struct dict *jinja_resolve_names(struct run *run, struct node *root);
