/* What rules make necessary before a book's phrases can be followed from left to right. */
#pragma once

#include "text/grammar/phrase.h"

/* Makes `is_nullable` and `is_productive` true of every phrase for which they hold. */
void recursion_settle(struct phrasebook *book);

/* Lists the phrases that `root` needs, each after all that it can begin with. To make that possible
 * it rewrites the rules that can begin with themselves. It also spells the characters. */
void recursion_order(struct phrasebook *book, phrase root, phrase_list *order);
