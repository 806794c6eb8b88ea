/* Works out the values that a term stands for. */
#pragma once

#include "text/schema/values.h"

/* Each term is read once for each fit. After an error the result is some set, and never NULL. */
const struct values *keywords_read(struct compiler *compiler, struct term *term, enum fit fit);

/* The term whose members are those of the keyword being read, and which has none if it is absent.
 */
struct term *keywords_read_table(const struct reading *reading);

/* What a schema asks of the items or the properties that it does not list. */
struct term *keywords_read_rest(const struct reading *reading, const char *additional,
                                const char *unevaluated);
