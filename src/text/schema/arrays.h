/* Sets of arrays. */
#pragma once

#include "text/schema/values.h"

extern const struct shape_operations array_operations;

/* The arrays that a schema's keywords for them admit; NULL for none. */
struct shape *arrays_read(const struct reading *reading);

struct shape *arrays_literal(struct compiler *compiler, struct term *literal);
