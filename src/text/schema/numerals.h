/* The ways to write the numbers of a set. */
#pragma once

#include "text/schema/values.h"

/* Each text is in the set both as it stands and when read as a double, and has a bounded length. */
phrase numerals_phrase(struct compiler *compiler, const struct number_shape *numbers);
