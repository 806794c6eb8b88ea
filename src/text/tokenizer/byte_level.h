/* GPT-2's alphabet, which spells each byte as one printable character: a space is "Ġ". */
#pragma once

#include "base/str.h"

/* Appends the spelling of `bytes`. */
void byte_level_spell(struct str bytes, struct buffer *spelling);

/* Appends the bytes that a spelling stands for. One that leaves the alphabet stands for itself. */
void byte_level_read(struct str spelling, struct buffer *bytes);
