/* As much of RFC 3986 as it takes to match a reference with an identifier. */
#pragma once

#include "base/arena.h"

/* Where `reference` leads from `base`, without its fragment. The result may be `base` itself. */
const char *uri_resolve(struct arena *arena, const char *base, const char *reference);

/* What follows the '#', with its percent escapes decoded; empty if there is none. */
struct str uri_fragment(struct arena *arena, const char *reference);

/* Takes the first step of a JSON pointer, which starts with a slash, and returns the rest. */
const char *uri_next_step(const char *pointer, struct buffer *step);
