/* The flags of every command that loads a model. Their values go into a `struct engine_options`. */
#pragma once

#include "cli/flags.h"

extern const struct flag engine_flags[];
