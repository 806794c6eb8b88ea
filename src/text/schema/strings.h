/* Sets of strings, which are phrases made of characters. */
#pragma once

#include "text/schema/term.h"

/* The strings that a schema's lengths, `pattern` and `format` admit. */
phrase strings_read(const struct reading *reading);

/* Those with a match of `pattern`, which belongs to the keyword being read. Dialects of regular
 * expressions differ, so this too depends on the fit. */
phrase strings_matching(const struct reading *reading, struct str pattern);

/* These spare the book the plain cases, and keep `any_text` recognizable. */
phrase strings_both(struct compiler *compiler, phrase a, phrase b);
phrase strings_without(struct compiler *compiler, phrase a, phrase b);
bool strings_are_apart(struct compiler *compiler, phrase a, phrase b);
bool strings_include(struct compiler *compiler, phrase strings, struct str text);
