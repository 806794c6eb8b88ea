/* Sets of JSON values, worked out one level deep: what lies inside an array or an object is left as
 * terms. Sets can be joined, intersected and subtracted, which is all that schemas do to them.
 * They belong to the compiler, and never change. */
#pragma once

#include "text/schema/term.h"

/* A long double holds every integer and every double that Jansson does. */
struct limit {
    long double value; /* infinite for no limit */
    bool is_exclusive;
};

struct number_shape {
    struct limit low, high;
    bool is_whole;
    double step;              /* 0, or a multiple of 1/8 that divides them all */
    struct reading step_from; /* the keyword to blame for it */
};

/* How many items or properties. INT32_MAX, which no answer reaches, is no limit. */
struct extent {
    int32_t least, most;
};

struct array_shape {
    struct term **prefix;
    size_t prefix_count;
    struct term *rest;
    struct extent extent;
    struct term *unique_by; /* the schema that forbids equal items, or NULL */
};

struct property {
    struct str name;
    struct term *value; /* all that is asked of it; `nothing` if it must be absent */
    bool is_required;
    bool is_declared; /* by `properties`, which gives it its place in the order */
};

/* What is asked of the properties that have one of these names and are not listed. */
struct name_rule {
    phrase names;
    struct term *value;
};

struct object_shape {
    struct property *properties; /* in the order of writing */
    struct property **by_name;
    size_t count;
    struct name_rule *rules;
    size_t rule_count;
    struct extent extent;
    struct term *least_by; /* the schema to blame for `extent.least` */

    /* These change what is written, and not what is valid. */
    bool lists_names, expects_other_names;
};

enum shape_kind {
    SHAPE_NUMBER,
    SHAPE_ARRAY,
    SHAPE_OBJECT,
    SHAPE_KINDS
};

/* Values of one kind that meet some conditions all at once. */
struct shape {
    union {
        struct number_shape number;
        struct array_shape array;
        struct object_shape object;
    };
    int last_union; /* that it went into */

    /* The writer's. */
    enum {
        SHAPE_UNWRITTEN,
        SHAPE_BEING_WRITTEN,
        SHAPE_WRITTEN
    } progress;
    phrase written;
};

typedef ARRAY(struct shape *) shape_list;

enum {
    WORD_NULL = 1,
    WORD_TRUE = 2,
    WORD_FALSE = 4,
    ALL_WORDS = 7,
    FEW_SCALARS = 10,
};

struct values {
    unsigned words;
    phrase strings; /* made of characters */
    struct shapes {
        struct shape **items;
        size_t count;
    } shapes[SHAPE_KINDS]; /* a value may have any of them */

    /* If the set comes from a few literals that are not arrays or objects, these include them. */
    json_t **scalars;
    size_t scalar_count;
};

typedef ARRAY(const struct values *) values_list;

/* What each kind of shape can do. */
struct shape_operations {
    /* The shape of every value of the kind. */
    struct shape *(*every)(struct compiler *compiler);

    /* NULL if they plainly have nothing in common. */
    struct shape *(*both)(struct compiler *compiler, struct shape *a, struct shape *b);

    /* True only if they have nothing in common, as seen by looking `depth` levels inside. */
    bool (*are_apart)(struct compiler *compiler, struct shape *a, struct shape *b, int depth);

    /* Appends shapes that together are `a` without `b`. False if no shapes can say that. */
    bool (*subtract)(const struct reading *reading, struct shape *a, struct shape *b,
                     shape_list *pieces);
};

/* Gives the compiler its `every_value` and `no_value`. */
void values_start(struct compiler *compiler);

struct values *values_copy(struct compiler *compiler, const struct values *values);

/* Just this null, boolean, number or string. */
const struct values *values_of_scalar(struct compiler *compiler, json_t *scalar);

/* `values` with one shape, or none for NULL, in place of those of its kind. */
const struct values *values_with(struct compiler *compiler, const struct values *values,
                                 enum shape_kind kind, struct shape *shape);

const struct values *values_union(struct compiler *compiler, const struct values *const *sets,
                                  size_t count);
const struct values *values_both(struct compiler *compiler, const struct values *a,
                                 const struct values *b);

/* Refuses the keyword being read if the result cannot be had. */
const struct values *values_without(const struct reading *reading, const struct values *a,
                                    const struct values *b);

/* As for shapes. The second looks as deep as is ever done. */
bool terms_are_apart_within(struct compiler *compiler, struct term *a, struct term *b, int depth);
bool terms_are_apart(struct compiler *compiler, struct term *a, struct term *b);

static inline struct extent extent_both(struct extent a, struct extent b)
{
    return (struct extent){MAX_OF(a.least, b.least), MIN_OF(a.most, b.most)};
}

static inline bool extent_is_empty(struct extent extent)
{
    return extent.least > extent.most;
}

/* The counts that are too low for it, and those that are too high. */
static inline struct extent extent_below(struct extent extent)
{
    return (struct extent){0, extent.least - 1};
}

static inline struct extent extent_above(struct extent extent)
{
    return extent.most == INT32_MAX ? (struct extent){1, 0}
                                    : (struct extent){extent.most + 1, INT32_MAX};
}

/* What is left of a limit after `used`, as phrase_repeat takes it. */
static inline int32_t extent_room(struct extent extent, int32_t used)
{
    return extent.most == INT32_MAX ? UNBOUNDED : extent.most - used;
}
