/* The values of a template, and Python's rules for them. They are passed by copy, and live until
 * the run ends. Only a namespace, a loop and an iterator ever change once they are built. */
#pragma once

#include "text/template/run.h"

enum value_kind {
    VALUE_MISSING, /* an unset slot or an omitted argument; a template never sees it */
    VALUE_UNDEFINED,
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_DICT_KEYS,
    VALUE_DICT_VALUES,
    VALUE_DICT_ITEMS,
    VALUE_RANGE,
    VALUE_ITERATOR,
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_FUNCTION,
};

struct list {
    struct value *items;
    size_t count;
};

struct value {
    enum value_kind kind;
    bool forbidden; /* undefined because the sandbox hides the method */
    bool markup;    /* a string from `safe`, which escapes whatever is added to it */
    union {
        int64_t integer; /* a bool too */
        double real;
        struct {
            union {
                struct str text;  /* UTF-8; for an undefined value, the name that was not found */
                struct list list; /* a list, a tuple or a view of a dict */
            };
            struct room *room; /* spare memory around either, if any: see sequence.c */
        };
        struct {
            int64_t start, step;
            size_t count;
        } range;
        struct iterator *iterator;
        struct dict *dict; /* a namespace too */
        struct loop *loop;
        struct {
            const struct node *macro;
            struct activation *closure;
        };
        struct {
            const struct builtin *function;
            const struct value *self; /* for a method */
        };
    };
};

/* What Python has as a generator. Its items are computed at once, but it is still always true, has
 * no length, and is empty once it has been read. */
struct iterator {
    struct list rest;
    bool in_loop; /* a loop is reading it, or left it by `break`: we do not track how far it got */
};

struct entry {
    struct value key, value;
};

/* Keeps the order of insertion. Starts as `{0}`. */
struct dict {
    struct entry *entries;
    size_t count;
    uint32_t *buckets; /* 1 + an entry's index, or 0; small dicts have none */
    size_t bucket_count;
};

static inline struct value value_undefined(struct str name)
{
    return (struct value){VALUE_UNDEFINED, .text = name};
}

static inline struct value value_none(void)
{
    return (struct value){VALUE_NONE};
}

static inline struct value value_bool(bool truth)
{
    return (struct value){VALUE_BOOL, .integer = truth};
}

static inline struct value value_int(int64_t integer)
{
    return (struct value){VALUE_INT, .integer = integer};
}

static inline struct value value_float(double real)
{
    return (struct value){VALUE_FLOAT, .real = real};
}

static inline struct value value_string(struct str text)
{
    return (struct value){VALUE_STRING, .text = text};
}

static inline struct value value_list(struct list list)
{
    return (struct value){VALUE_LIST, .list = list};
}

static inline struct value value_tuple(struct list list)
{
    return (struct value){VALUE_TUPLE, .list = list};
}

static inline struct value value_dict(struct dict *dict)
{
    return (struct value){VALUE_DICT, .dict = dict};
}

static inline bool value_is_integral(struct value value)
{
    return value.kind == VALUE_INT || value.kind == VALUE_BOOL;
}

static inline bool value_is_number(struct value value)
{
    return value_is_integral(value) || value.kind == VALUE_FLOAT;
}

static inline bool value_is_array(struct value value)
{
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

static inline bool value_is_view(struct value value)
{
    return value.kind >= VALUE_DICT_KEYS && value.kind <= VALUE_DICT_ITEMS;
}

/* Whether an optional argument was passed as something other than None. */
static inline bool value_is_given(struct value value)
{
    return value.kind != VALUE_MISSING && value.kind != VALUE_NONE;
}

static inline struct value value_or(struct value value, struct value fallback)
{
    return value.kind == VALUE_MISSING ? fallback : value;
}

/* value.c */

const char *jinja_type_name(struct value value);
bool jinja_truth(struct value value);
bool jinja_equal(struct run *run, struct value a, struct value b);

enum order {
    ORDER_LESS,
    ORDER_EQUAL,
    ORDER_GREATER,
    ORDER_NONE, /* one is NaN */
};

enum order jinja_order(struct run *run, struct value a, struct value b);

/* These raise unless the value is of the type. */
void jinja_require_defined(struct run *run, struct value value);
struct str jinja_as_text(struct run *run, struct value value);
int64_t jinja_as_int(struct run *run, struct value value);
double jinja_as_float(struct run *run, struct value value);

/* dict.c */

struct dict *jinja_new_dict(struct run *run);

/* VALUE_MISSING if the key is not there. */
struct value jinja_dict_get(struct run *run, const struct dict *dict, struct value key);
void jinja_dict_set(struct run *run, struct dict *dict, struct value key, struct value value);
struct value jinja_dict_view(struct run *run, const struct dict *dict, enum value_kind kind);
bool jinja_is_hashable(struct value value);

/* sequence.c */

struct list jinja_new_list(struct run *run, size_t count);
struct list jinja_copy_list(struct run *run, const struct value *items, size_t count);
struct list jinja_reversed(struct run *run, struct list list);

/* For a list that started as `{0}`. */
void jinja_push(struct run *run, struct list *list, struct value item);
struct value jinja_new_iterator(struct run *run, struct list items);

/* What iterating over the value yields. The items may be shared: do not change them. */
struct list jinja_items(struct run *run, struct value value);

/* If `value` is an iterator, puts its `items` back except for the first `read`. */
void jinja_leave_unread(struct value value, struct list items, size_t read);
size_t jinja_length(struct run *run, struct value value);

/* An item of a range or of anything that has a `list`; `index` is in bounds. */
struct value jinja_item_at(struct value sequence, size_t index);

/* Two strings, lists or tuples. Adding to either end of a result takes amortized constant time. */
struct value jinja_concatenate(struct run *run, struct value a, struct value b);
struct value jinja_repeat(struct run *run, struct value sequence, int64_t times);

/* access.c */

/* `object.name` and `object[key]`, each of which falls back on the other. */
struct value jinja_attribute(struct run *run, struct value object, struct str name);
struct value jinja_subscript(struct run *run, struct value object, struct value key);

/* `object[start:stop:step]`, with None for a bound that is left out. */
struct value jinja_slice(struct run *run, struct value object, struct value start,
                         struct value stop, struct value step);

/* print.c */

/* Python's str() and repr(), written to the output. */
void jinja_write_str(struct run *run, struct value value);
void jinja_write_repr(struct run *run, struct value value);

/* Python's str(); a string is returned as it is. */
struct value jinja_to_string(struct run *run, struct value value);

/* The value as markup, with HTML's special characters escaped unless it was markup already. */
struct value jinja_escape(struct run *run, struct value value);

/* json.c */

/* Strings go on pointing into `json`. */
struct value jinja_from_json(struct run *run, json_t *json);
