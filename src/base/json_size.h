/* What a JSON text will take once it is parsed, found beforehand: Jansson cannot run out of memory
 * safely, and three bytes of text may become hundreds. */
#pragma once

#include "base/str.h"

/* Starts as `{0}`. */
struct json_size {
    size_t bytes;
    size_t values;     /* keys too */
    size_t containers; /* objects and lists */
    int64_t depth;
};

/* Whether the syntax is right is left to the parser. */
void json_size_add(struct json_size *size, struct str text);

/* Adds only the object or list that `text` starts with, if any. */
void json_size_add_container(struct json_size *size, struct str text);

/* As machine_check_room: for the parsed values, and a few copies of their texts. */
bool json_size_check_room(struct json_size size, struct error *error);

/* Adds one text, and checks for it. */
bool json_size_fits(struct str text, struct error *error);
