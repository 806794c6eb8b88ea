/* The formats of strings. */
#pragma once

#include "text/schema/term.h"

/* The strings of a format, made of characters. One that we do not know admits every string. */
phrase formats_find(struct compiler *compiler, struct str name, enum fit fit);
