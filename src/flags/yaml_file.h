/* A YAML file as JSON, read as PyYAML's safe_load reads it: YAML 1.1, in which `off` is false,
 * `010` is 8 and `1e3` is text. Dates, and numbers that JSON cannot hold, come as text. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

enum {
    YAML_MAX_FILE_SIZE = 1 << 20,
    YAML_MAX_EXPANDED_SIZE = 8 << 20, /* about the size as JSON, with every alias written out */
    YAML_MAX_DEPTH = 64,
};

/* The file must hold one mapping, or nothing. The object `lines` gets the line of each of that
 * mapping's keys. Errors name the file and the line, and quote no value. The caller owns the
 * result, whose parts may be shared through aliases. */
json_t *yaml_read_file(const char *path, json_t *lines, struct error *error);

/* A string's own text, and the JSON of anything else. */
const char *yaml_spell(const json_t *value, struct arena *arena);

/* yaml_scalar.c: the value of a scalar that has no quotes. */
json_t *yaml_resolve(const char *text);
