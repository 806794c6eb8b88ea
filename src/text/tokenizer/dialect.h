/* The regular expressions in tokenizer.json are written for Oniguruma, and we run them on PCRE2. */
#pragma once

#include "base/error.h"
#include "base/str.h"

/* Appends a PCRE2 expression that matches what `source` does in Oniguruma. What the two would read
 * differently, and has no translation here, is refused. */
bool dialect_translate(struct str source, struct buffer *translated, struct error *error);
