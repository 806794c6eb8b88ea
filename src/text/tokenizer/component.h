/* Reads the components of tokenizer.json: objects with a "type" and that type's fields. A wrong
 * field sets the error and reads as empty, so a reader checks once, at its end. Strings point into
 * the JSON. */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "base/str.h"

enum {
    MAX_TOKEN_ID = (1 << 24) - 1
};

struct component {
    const json_t *json;
    struct error *error;
};

/* A type, and how to add a component of that type to the thing being loaded. */
struct component_type {
    const char *name;
    void (*read)(void *target, struct component component);
};

/* A stage of the pipeline, such as the normalizer. */
struct component_stage {
    const char *key;                    /* in the file: "normalizer" */
    const char *sequence_key;           /* in a Sequence: "normalizers" */
    const struct component_type *types; /* ends with {0} */
};

/* Reads a stage's components in order, with Sequences flattened. A null stage has none. */
bool component_read_stage(const json_t *root, const struct component_stage *stage, void *target,
                          struct error *error);

/* Whether the field is there and not null. */
bool component_has(struct component component, const char *key);

bool component_flag(struct component component, const char *key, bool otherwise);
struct str component_string(struct component component, const char *key);
const json_t *component_array(struct component component, const char *key);

/* A string of exactly one character. */
struct str component_character(struct component component, const char *key);

/* The index of the field's value in `names`, which ends with NULL. */
int component_choice(struct component component, const char *key, const char *const *names);

/* A whole number from 0 to MAX_TOKEN_ID. `what` names it in the error. */
int32_t component_number(const json_t *value, const char *what, struct error *error);
