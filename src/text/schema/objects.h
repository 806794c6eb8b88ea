/* Sets of objects. */
#pragma once

#include "text/schema/values.h"

extern const struct shape_operations object_operations;

/* The objects that a schema's keywords for them admit, dependencies aside; NULL for none. */
struct shape *objects_read(const struct reading *reading);

struct shape *objects_literal(struct compiler *compiler, struct term *literal);

/* Those that have each name in a list, which belongs to the keyword being read. */
struct shape *objects_requiring(const struct reading *reading, const json_t *names);

/* Those that have a property, or those that lack it. */
struct shape *objects_having(struct compiler *compiler, struct str name);
struct shape *objects_lacking(struct compiler *compiler, struct str name);

typedef ARRAY(struct name_rule) name_rule_list;

/* Sorts the names that are allowed but not listed into sets that share no name, each with all that
 * is asked of its values. The caller frees the list. */
name_rule_list objects_sort_other_names(struct compiler *compiler,
                                        const struct object_shape *object);
