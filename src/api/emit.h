/* Writes JSON straight into a buffer, so that a streamed token costs no allocation. Each call
 * appends one value, with a comma before it where one is due. `key` is a plain name inside an
 * object; it is NULL inside an array, at the top, and after emit_key. */
#pragma once

#include "base/array.h"
#include "base/str.h"

void emit_object(struct buffer *out, const char *key);
void emit_object_end(struct buffer *out);
void emit_array(struct buffer *out, const char *key);
void emit_array_end(struct buffer *out);

/* Any bytes may be given: broken UTF-8 becomes U+FFFD. */
void emit_text(struct buffer *out, const char *key, struct str text);

/* A key of any bytes, for the value that comes next. */
void emit_key(struct buffer *out, struct str key);

/* NULL gives null. */
void emit_string(struct buffer *out, const char *key, const char *text);

void emit_null(struct buffer *out, const char *key);
void emit_bool(struct buffer *out, const char *key, bool value);
void emit_int(struct buffer *out, const char *key, int64_t number);
void emit_ints(struct buffer *out, const char *key, const int_array *numbers);

/* A finite number, with enough digits to read back exactly, as a float or as a double. */
void emit_float(struct buffer *out, const char *key, float number);

/* A finite number, which is written as an integer if it is one. */
void emit_number(struct buffer *out, const char *key, double number);

/* An answer's "id". An empty suffix is replaced by a random one. */
void emit_id(struct buffer *out, const char *prefix, struct str suffix);
