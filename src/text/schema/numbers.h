/* Sets of numbers: a range, and perhaps a step. */
#pragma once

#include "text/schema/values.h"

extern const struct shape_operations number_operations;

/* The numbers that a schema's limits and `multipleOf` admit; NULL for none. */
struct shape *numbers_read(const struct reading *reading);

struct shape *numbers_whole(struct compiler *compiler);
struct shape *numbers_literal(struct compiler *compiler, const json_t *number);

/* The least common multiple of two steps, either of which may be 0 for none. */
double numbers_common_step(double a, double b);
