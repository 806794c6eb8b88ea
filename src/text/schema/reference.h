/* Follows `$ref` within the document. Nothing is ever fetched. */
#pragma once

#include "text/schema/term.h"

/* The schema that the keyword being read refers to. */
struct term *reference_follow(const struct reading *reading);
