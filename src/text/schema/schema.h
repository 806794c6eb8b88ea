/* JSON Schema as phrases: JSON texts that the schema admits. A keyword that cannot be enforced is
 * refused in the book's error, by its name and its place. Documents are only read. */
#pragma once

#include <jansson.h>

#include "text/grammar/phrase.h"

struct schema_options {
    bool is_compact; /* the only white space is one space after each comma and colon */
};

/* A value, with no white space around it. */
phrase schema_phrase(struct phrasebook *book, json_t *document, struct schema_options options);

/* The same, of only those values that are objects: for a function's arguments. */
phrase schema_object_phrase(struct phrasebook *book, json_t *document,
                            struct schema_options options);

/* For a format that writes each argument by itself, and strings without quotes. */
struct schema_property {
    struct str name; /* in the document */
    bool is_required;
    phrase characters; /* of the strings that it may be, not escaped; or NO_TEXT */
    phrase other;      /* the values that are not strings; or NO_TEXT */
    bool admits_null, admits_true, admits_false; /* `other` has these too */
};

typedef ARRAY(struct schema_property) schema_property_list;

/* Appends the properties that the document names. Any object of the required ones and some others
 * is valid; a schema for which that would not hold is refused. */
void schema_list_properties(struct phrasebook *book, json_t *document,
                            struct schema_options options, schema_property_list *properties);
